#!/usr/bin/env bash
# Runs the parts of a standalone Spark cluster as neap's tasks. docs/guides/snakemake-dask-spark.md has the recipe.
#
#   spark.sh master    is the command of a service named spark-master, with the ports `spark` and `web`
#   spark.sh worker    is the command of a service with the port `web`, a scratch folder and a top to its memory
#   spark.sh url       prints the master's address, once the master listens
set -euo pipefail

master_job=${SPARK_MASTER_JOB:-spark-master}
# Spark hands out only the executors' heaps. The rest of the top is for the JVMs themselves, and for Python.
heap_percent=60

# Reads the master's status as JSON. Prints its address if it listens there, and otherwise nothing.
read_url() {
  python3 -c '
import json, socket, sys
job = json.load(sys.stdin)
if job["ended"]:
    sys.exit("the job of the Spark master has ended")
if endpoint := job["tasks"][0].get("endpoint"):
    host, port = endpoint["address"], endpoint["ports"]["spark"]
    try:
        socket.create_connection((host, port), timeout=5).close()
        print(f"spark://{host}:{port}")
    except OSError:
        pass
'
}

url() {
  local status url
  while true; do
    status=$(neap status "$master_job" --json) || exit
    url=$(read_url <<<"$status") || exit
    if [[ -n $url ]]; then
      echo "$url"
      return
    fi
    sleep 1
  done
}

case ${1:-} in
  master)
    # Without SPARK_LOCAL_IP, the web page listens on every network. The REST server would take a fixed port.
    export SPARK_LOCAL_IP=${NEAP_ADDRESS:?submit this with --port spark --port web}
    export SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false ${SPARK_MASTER_OPTS:-}"
    exec spark-class org.apache.spark.deploy.master.Master --host "$NEAP_ADDRESS" \
      --port "${NEAP_PORT_SPARK:?give --port spark}" --webui-port "${NEAP_PORT_WEB:?give --port web}"
    ;;
  worker)
    export SPARK_LOCAL_IP=${NEAP_ADDRESS:?submit this with --port web}
    export SPARK_LOCAL_DIRS=${NEAP_SCRATCH:?give --scratch}
    top_mib=${NEAP_MEM_LIMIT_MIB:?give --mem a top, as in 512M..4G}
    master=$(url)
    exec spark-class org.apache.spark.deploy.worker.Worker "$master" --host "$NEAP_ADDRESS" \
      --webui-port "${NEAP_PORT_WEB:?give --port web}" --work-dir "$NEAP_SCRATCH/work" \
      --cores "$NEAP_CPUS" --memory "$((top_mib * heap_percent / 100))M"
    ;;
  url)
    url
    ;;
  *)
    echo "usage: spark.sh master|worker|url" >&2
    exit 2
    ;;
esac
