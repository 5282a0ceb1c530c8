//! Finding GPUs. The `nvidia-smi` here is a script that prints what the real one is documented to.

use super::*;

const THREE_CARDS: &str = r#"for n in 0 1 2; do echo "GPU $n: Tesla T4 (UUID: GPU-${n}abc)"; done"#;
const SHOW_DEVICES: &str = "echo ${CUDA_VISIBLE_DEVICES-unset}";

fn install_nvidia_smi(cluster: &Cluster, script: &str) {
    cluster.write("script", format!("#!/bin/sh\n{script}\n"));
    cluster.shell("install -D script bin/nvidia-smi").ok();
}

/// `variables` are set for the cluster.
fn up_with(cluster: &Cluster, variables: &str, options: &str) {
    cluster.shell(&format!(r#"PATH="$PWD/bin:$PATH" {variables} neap up --cpu 4 --mem 2G --yield off {options}"#)).ok();
}

fn offered(cluster: &Cluster, node: &str) -> u64 {
    cluster.json(&format!("node show {node}"))["capacity"]["resources"]["gpu"].as_u64().unwrap_or(0)
}

fn log(cluster: &Cluster) -> String {
    std::fs::read_to_string(cluster.state("logs/node-1.log")).unwrap()
}

#[test]
fn a_node_lends_the_gpus_that_it_finds_unless_its_file_says_otherwise() {
    let cluster = Cluster::new(NEAP);
    install_nvidia_smi(&cluster, THREE_CARDS);
    up_with(&cluster, "", "");
    assert_eq!(offered(&cluster, "node-1"), 3);
    assert_eq!(cluster.run("--resource gpu=3", SHOW_DEVICES).ok(), "0,1,2\n");
    assert_eq!(cluster.run("", SHOW_DEVICES).ok(), "\n");

    // The agent reads its file again when that changes.
    let edit = |line: &str| {
        let file = cluster.state("nodes/node-1/node.toml");
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(file, text.replace("[node]\n", &format!("[node]\n{line}\n"))).unwrap();
    };
    edit("label = { rack = 'a' }");
    wait_until("the label is there", || cluster.json("node show node-1")["labels"]["rack"] == "a");
    assert_eq!(offered(&cluster, "node-1"), 3);

    cluster.neap("down").ok();
    edit("resource = { gpu = 0 }");
    install_nvidia_smi(&cluster, &format!("touch '{}'", cluster.path("asked").display()));
    up_with(&cluster, "", "");
    assert_eq!(offered(&cluster, "node-1"), 0);
    assert!(!cluster.path("asked").exists());
    assert_eq!(cluster.run("", SHOW_DEVICES).ok(), "unset\n");
}

#[test]
fn local_nodes_divide_the_visible_gpus_between_them() {
    let cluster = Cluster::new(NEAP);
    install_nvidia_smi(&cluster, THREE_CARDS);
    up_with(&cluster, "CUDA_VISIBLE_DEVICES=2,GPU-1a", "--nodes 3");
    assert_eq!(["node-1", "node-2", "node-3"].map(|node| offered(&cluster, node)), [1, 1, 0]);
    assert_eq!(cluster.run("--node node-3", "echo [${CUDA_VISIBLE_DEVICES-all}]").ok(), "[]\n");

    let job = cluster.submit("--array 1-2 --resource gpu=1", &format!("touch has-$CUDA_VISIBLE_DEVICES; {UNTIL_GO}"));
    wait_until("each has its own", || cluster.path("has-1").exists() && cluster.path("has-2").exists());
    cluster.write("go", "");
    cluster.neap(&format!("wait {job}")).ok();
}

#[test]
fn a_task_keeps_its_gpu_when_nvidia_smi_fails_at_a_restart_of_the_agent() {
    let cluster = Cluster::new(NEAP);
    install_nvidia_smi(&cluster, THREE_CARDS);
    up_with(&cluster, "", "");
    let job = cluster.submit("--resource gpu=1", UNTIL_GO);
    let pid = cluster.started(&job);

    install_nvidia_smi(&cluster, "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18");
    cluster.kill("node-1");
    wait_until("it has joined again", || cluster.events("--kind node_joined").len() == 2);
    assert!(log(&cluster).contains("version mismatch"), "{}", log(&cluster));
    assert_eq!(cluster.run("--resource gpu=2", SHOW_DEVICES).ok(), "1,2\n");
    assert_eq!(cluster.started(&job), pid);

    // After a reboot no task is left, and the cards may have been taken out.
    cluster.neap("down").ok();
    cluster.shell(r#"sed -i '1s/.*/boot 1/' "$NEAP_DIR/nodes/node-1/nvidia-smi.txt""#).ok();
    up_with(&cluster, "", "");
    assert_eq!(offered(&cluster, "node-1"), 0);
}

#[test]
fn a_node_starts_without_gpus_when_nvidia_smi_hangs() {
    let cluster = Cluster::new(NEAP);
    install_nvidia_smi(&cluster, &format!("echo $$ > '{}'; exec sleep 100", cluster.path("pid").display()));
    up_with(&cluster, "", "");
    cluster.run("", "true").ok();
    assert_eq!(offered(&cluster, "node-1"), 0);
    assert!(log(&cluster).contains("nvidia-smi did not answer"), "{}", log(&cluster));
    assert!(!is_alive(cluster.read("pid").trim().parse().unwrap()));
}
