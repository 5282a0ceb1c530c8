//! A real Prometheus scrapes admin's metrics, and evaluates the example alerts.

use std::{
    io::{Read, Write},
    net::TcpStream,
    path::Path,
    process::Command,
    time::{Duration, SystemTime},
};

use neap_harness::free_port;
use neap_messages::{
    codec,
    protection::{BackOff, Contended, ProtectionReport, Stage},
};

use super::{deployment::Deployment, wire::Wire, *};

const ALERTS: &str = include_str!("../../deploy/alerts.yml");

struct Prometheus {
    address: String,
    _server: Running,
}

impl Prometheus {
    /// Returns once `target` has been scraped. Without a Prometheus to run, the test is skipped.
    fn scraping(cluster: &Cluster, target: &str) -> Option<Self> {
        let found =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/get-prometheus.sh")).output().unwrap();
        if !found.status.success() {
            isolation::skip("prometheus is missing, and apt cannot fetch it");
            return None;
        }
        let program = Path::new(String::from_utf8_lossy(&found.stdout).trim()).join("prometheus");

        // Most alerts wait for minutes before they fire. So a copy of the rules, without those waits, is loaded too.
        let impatient: Vec<&str> = ALERTS.lines().filter(|line| !line.trim_start().starts_with("for:")).collect();
        cluster.write("alerts.yml", ALERTS);
        cluster.write("impatient.yml", impatient.join("\n"));
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": ["alerts.yml", "impatient.yml"],
            "scrape_configs": [{ "job_name": "neap", "static_configs": [{ "targets": [target] }] }],
        });
        cluster.write("prometheus.yml", config.to_string());

        let address = unused_address();
        let mut server = cluster.program(program);
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=samples", "--log.level=error"]);
        server.arg(format!("--web.listen-address={address}"));
        let prometheus = Self { _server: Running::start(&mut server), address };
        wait_until("Prometheus is ready", || prometheus.call("GET /api/v1/rules", "").is_some());
        prometheus.wait_for("neap_healthy == 1");
        Some(prometheus)
    }

    /// Returns the answer's `data`, or `None` while the server is starting.
    fn call(&self, method_and_path: &str, form: &str) -> Option<Value> {
        let mut socket = TcpStream::connect(&self.address).ok()?;
        let headers = format!("Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}", form.len());
        write!(socket, "{method_and_path} HTTP/1.0\r\n{headers}\r\n\r\n{form}").ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).ok()?;
        let (_, body) = response.split_once("\r\n\r\n")?;
        let mut answer: Value = serde_json::from_str(body).ok()?;
        assert_eq!(answer["status"], "success", "{form}: {answer}");
        Some(answer["data"].take())
    }

    /// The values of the series that the expression gives now.
    fn query(&self, expression: &str) -> Vec<f64> {
        let data = self.call("POST /api/v1/query", &format!("query={}", expression.replace('+', "%2B"))).unwrap();
        let series = data["result"].as_array().unwrap();
        series.iter().map(|one| one["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }

    #[track_caller]
    fn wait_for(&self, expression: &str) {
        wait_until(expression, || !self.query(expression).is_empty());
    }

    /// The alerts of this name that fire now.
    fn firing(&self, name: &str) -> Vec<Value> {
        let mut alerts = self.call("GET /api/v1/alerts", "").unwrap()["alerts"].as_array().unwrap().clone();
        alerts.retain(|alert| alert["labels"]["alertname"] == name && alert["state"] == "firing");
        alerts
    }

    /// Waits until the alert fires with these words in its summary.
    #[track_caller]
    fn wait_for_alert(&self, name: &str, words: &str) {
        let has_words = |alert: &Value| alert["annotations"]["summary"].as_str().unwrap().contains(words);
        wait_until(&format!("{name} fires with {words:?}"), || self.firing(name).iter().any(has_words));
    }

    #[track_caller]
    fn wait_for_end_of_alert(&self, name: &str) {
        wait_until(&format!("{name} has ended"), || self.firing(name).is_empty());
    }

    /// The rules of the unchanged file.
    fn rules(&self) -> Vec<Value> {
        let data = self.call("GET /api/v1/rules", "").unwrap();
        let group = data["groups"].as_array().unwrap().iter().find(|group| group["file"] == "alerts.yml");
        group.unwrap()["rules"].as_array().unwrap().clone()
    }
}

/// The host is a random one on loopback, so no other test takes the port before it is used.
fn unused_address() -> String {
    let host = format!("127.{}.{}.1", fastrand::u8(1..), fastrand::u8(..));
    format!("{host}:{}", free_port(&host))
}

fn watch_local_cluster(cluster: &Cluster) -> Option<Prometheus> {
    let dashboard = cluster.json("up")["dashboard"].take();
    Prometheus::scraping(cluster, dashboard.as_str().unwrap().trim_start_matches("http://").trim_end_matches('/'))
}

#[test]
fn the_histograms_count_each_tasks_wait_and_each_attempts_start_and_a_sound_cluster_raises_no_alert() {
    let cluster = up("");
    let Some(prometheus) = watch_local_cluster(&cluster) else { return };
    cluster.neap("queue set research").ok();
    let kept_waiting = cluster.submit("--queue research --resource key=1", "true");
    cluster.neap(&format!("wait {}", cluster.submit("--array 1-3", "true"))).ok();
    cluster.run("--retries 1", "exit 1").exits(1, "");
    // The job has waited for as long as Prometheus has seen it.
    prometheus.wait_for(r#"time() - min_over_time(timestamp(neap_tasks{state="pending"} > 0)[1m:1s]) > 2"#);
    cluster.neap("node set node-1 --resource key=1").ok();
    cluster.neap(&format!("wait {kept_waiting}")).ok();

    prometheus.wait_for(r#"neap_task_wait_seconds_count{queue="research"} == 1"#);
    assert_eq!(prometheus.query(r#"neap_task_wait_seconds_count{queue="default"}"#), [4.0]);
    assert_eq!(prometheus.query("neap_task_start_seconds_count"), [6.0]);
    assert_eq!(prometheus.query(r#"neap_task_start_seconds_bucket{le="+Inf"}"#), [6.0]);
    let shortest_wait = r#"histogram_quantile(0.01, neap_task_wait_seconds_bucket{queue="research"})"#;
    assert!(prometheus.query(shortest_wait)[0] > 1.0);

    wait_until("the rules have been evaluated", || prometheus.rules().iter().all(|rule| rule["health"] == "ok"));
    assert_eq!(prometheus.rules().len(), ALERTS.matches("- alert:").count());
    // How full the disk is depends on the machine.
    let has_no_alert = || prometheus.query(r#"ALERTS{alertname!="NeapStoreDiskIsFilling"}"#).is_empty();
    wait_until("no alert is raised", has_no_alert);
    assert_eq!(prometheus.query("neap_store_disk_free_bytes < neap_store_disk_size_bytes").len(), 1);
}

/// No neighbour really stalls here: the test sends the reports that the node would send.
#[test]
fn alerts_fire_for_a_node_that_backs_off_for_long_or_often() {
    let cluster = up("");
    let Some(prometheus) = watch_local_cluster(&cluster) else { return };
    let subject = "neap.default.node.node-1.scheduler.protection";
    let mut wire = Wire::open(&cluster);
    wire.watch(subject);
    cluster.neap("node set node-1 --max-processes 500").ok();
    let mut report: ProtectionReport = codec::decode(&wire.next().payload).unwrap();
    let mut report_back_offs = |back_offs: Vec<BackOff>| {
        // The node's own reports are ignored from now on, since their numbers are lower.
        report.serial += 1000;
        report.state.back_offs = back_offs;
        wire.publish(subject, "neap.default.inbox.node.node-1.test", codec::encode(&report));
    };

    report_back_offs(vec![BackOff::new(Contended::Disk, Stage::Evicting, None, 40)]);
    prometheus.wait_for_alert("NeapHarmsNeighbours", "on node-1 keeps stalling for disk");
    assert_eq!(prometheus.query(r#"neap_node_back_off{resource="disk"}"#), [2.0]);
    assert!(prometheus.firing("NeapHarmsNeighboursAgainAndAgain").is_empty());

    for _ in 0..10 {
        report_back_offs(vec![BackOff::new(Contended::Cpu, Stage::Slowing, None, 25)]);
        report_back_offs(Vec::new());
    }
    prometheus.wait_for_alert("NeapHarmsNeighboursAgainAndAgain", "over 10 times");
    prometheus.wait_for_end_of_alert("NeapHarmsNeighbours");
}

/// Has NATS offer TLS, with a certificate that ends in ten days. The file `tls.creds` trusts it.
fn offer_expiring_certificate(deployment: &mut Deployment) {
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.not_after = (SystemTime::now() + Duration::from_secs(10 * 86400)).into();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = params.self_signed(&key).unwrap().pem();

    let cluster = &deployment.cluster;
    cluster.write("server.key", key.serialize_pem());
    cluster.write("server.pem", &certificate);
    cluster.write("tls.creds", format!("ca = '''{certificate}'''"));
    let tls = "allow_non_tls: true\ntls { cert_file: server.pem, key_file: server.key, timeout: 60 }";
    cluster.write("more.conf", format!("\n{tls}\n"));
    deployment.without_nats("cat more.conf >> nats.conf");
}

#[test]
fn alerts_fire_for_a_certificate_that_expires_and_for_a_stream_near_its_limit() {
    let mut deployment = Deployment::new();
    offer_expiring_certificate(&mut deployment);
    let dashboard = unused_address();
    deployment.serve("control", &format!("creds = 'tls.creds'\n[control]\ndashboard = '{dashboard}'"));
    let Some(prometheus) = Prometheus::scraping(&deployment.cluster, &dashboard) else { return };
    prometheus.wait_for_alert("NeapCertificateExpires", "the server 127.0.0.1 expires");
    assert!(prometheus.firing("NeapStreamIsFilling").is_empty());

    deployment.cluster.shell("head -c 900000 /dev/urandom > large").ok();
    deployment.neap("submit --ship large -- true");
    deployment.with_journal(async |jetstream, _| {
        let uploads = jetstream.get_stream("OBJ_neap-default-uploads").await.unwrap();
        let mut config = uploads.cached_info().config.clone();
        config.max_bytes = 1_000_000;
        jetstream.update_stream(config).await.unwrap();
    });
    prometheus.wait_for_alert("NeapStreamIsFilling", "of the uploads");
}

#[test]
fn an_alert_fires_while_the_stores_disk_is_nearly_full() {
    if !may_unshare() {
        return;
    }
    let deployment = Deployment::new();
    let cluster = &deployment.cluster;
    let dashboard = unused_address();
    let settings = format!("url = '{}'\n[control]\ndashboard = '{dashboard}'\nstore-dir = 'disk'", deployment.url);
    cluster.write("control.toml", settings);
    cluster.neap("serve control --config control.toml").exits(125, "store-dir");

    let script = "mkdir disk && mount -t tmpfs -o size=1M none disk && head -c 1000000 /dev/zero > disk/filler
        exec neap serve control --config control.toml";
    let control = Running::start(cluster.program("unshare").args(["--mount", "sh", "-c", script]));
    let Some(prometheus) = Prometheus::scraping(cluster, &dashboard) else { return };
    prometheus.wait_for_alert("NeapStoreDiskIsFilling", &format!("is free at {dashboard}"));
    assert_eq!(prometheus.query("neap_store_disk_size_bytes"), [1048576.0]);

    // Only that process sees the small disk.
    std::fs::remove_file(format!("/proc/{}/cwd/disk/filler", control.pid())).unwrap();
    prometheus.wait_for_end_of_alert("NeapStoreDiskIsFilling");
}
