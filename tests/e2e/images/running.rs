//! What a task in an image sees, and what it keeps of an ordinary task.

use super::*;

#[test]
fn a_task_has_the_images_files_and_variables_and_its_own_folder_and_exit_code() {
    let Some((cluster, registry)) = with_registry() else { return };
    let image = TestImage::busybox("1")
        .layer(Layer::default().file("opt/bin/tool", "#!/bin/sh\necho tool\n").file("gone", ""))
        .layer(Layer::default().file(".wh.gone", "").link("etc/hosts", "/nowhere"))
        .config(json!({"Env": ["PATH=/opt/bin:/bin", "COLOUR=red", "SHAPE=round"]}));
    let image = format!("--image {}", registry.push("tool:1", &image));

    assert_eq!(cluster.neap(&format!("run {image} -- tool")).ok(), "tool\n");
    let said = cluster.run(&format!("{image} --env SHAPE=square"), "echo $PATH $COLOUR $SHAPE; ls /gone /usr/bin/env");
    assert_eq!(said.exits(1, "/gone: No such file").stdout, "/opt/bin:/bin red square\n");
    let as_on_the_node = "pwd; id -un; cat /etc/hosts";
    assert_eq!(cluster.run(&image, as_on_the_node).ok(), cluster.run("", as_on_the_node).ok());

    cluster.run(&image, "echo kept > result; echo changed > /version; exit 7").exits(7, "");
    assert_eq!(cluster.read("result"), "kept\n");
    assert_eq!(cluster.run(&image, "cat /version; grep NoNewPrivs /proc/self/status").ok(), "1\nNoNewPrivs:\t1\n");
    cluster.run(&image, "kill -USR1 $$").exits(138, "SIGUSR1");
    cluster.neap(&format!("run {image} -- /usr/bin/env")).exits(127, "the image has no such program");
    wait_until("what the tasks wrote to their roots is gone", || folders_in(&cluster, "scratch").is_empty());
}

#[test]
fn the_entry_point_and_the_default_command_apply_as_with_docker() {
    let Some((cluster, registry)) = with_registry() else { return };
    let image = TestImage::busybox("1")
        .layer(Layer::default().file("app/greet", "#!/bin/sh\necho \"$PWD $*\"\n"))
        .config(json!({"Entrypoint": ["./greet", "hello"], "Cmd": ["world"], "WorkingDir": "/app"}));
    let image = format!("--image {}", registry.push("greet:1", &image));
    let run = format!("run {image}");
    assert_eq!(cluster.neap(&run).ok(), "/app hello world\n");
    assert_eq!(cluster.neap(&format!("{run} -- you")).exits(0, "is not kept").stdout, "/app hello you\n");
    assert_eq!(cluster.shell(&format!("echo | neap {run} -i --array 1")).ok(), "/app hello world\n");
    assert!(cluster.neap(&format!("{run} --entrypoint /app/greet")).ok().ends_with("/work \n"));
    assert_eq!(cluster.neap(&format!("{run} --entrypoint= --workdir /new/place -- pwd")).ok(), "/new/place\n");
    let named = cluster.run(&format!("{image} --entrypoint= --workdir /"), "echo $NEAP_CWD").ok();
    assert_eq!(named, cluster.run("", "pwd").ok());
    cluster.neap(&format!("{run} --entrypoint=")).exits(125, "has no command to run");
    cluster.neap(&format!("{run} --cwd /")).exits(125, "would hide the image's own");
    cluster.neap(&format!("{run} --cwd /usr/bin/..")).exits(125, "would hide the image's own");
    cluster.neap("submit --mount /tmp -- true").exits(2, "add --image");
}

#[test]
fn a_mount_brings_in_a_folder_or_a_file_whatever_its_name() {
    let Some((cluster, registry)) = with_registry() else { return };
    let image = format!("--image {}", registry.push("tool:1", &TestImage::busybox("1")));
    cluster.shell("mkdir ../in,put ../out 'a:b,c' && echo data > ../in,put/file").ok();
    let mounts = "--mount ../in,put:/data/in:ro --mount ../out:/data --mount ../in,put/file:/version --cwd a:b,c";
    let script = "cat /data/in/file /version > /data/result; touch here /data/in/new";
    cluster.run(&format!("{image} {mounts}"), script).exits(1, "/data/in/new: Read-only file system");
    assert_eq!(cluster.read("../out/result"), "data\ndata\n");
    assert!(cluster.path("a:b,c/here").exists());
    cluster.run(&format!("{image} --cwd .. --mount ../out:ro"), "touch out/new").exits(1, "Read-only file system");

    cluster.run(&format!("{image} --mount missing"), "true").exits(125, "missing\" to mount");
    cluster.run(&format!("{image} --mount ../out:/"), "true").exits(125, "would hide the whole image");
    cluster
        .run(&format!("{image} --mount ../out:/version"), "true")
        .exits(125, "at /version in the image: Not a directory");
}

#[test]
fn a_tasks_streams_folders_and_terminal_work_in_an_image() {
    let Some((cluster, registry)) = with_registry() else { return };
    let image = format!("--image {}", registry.push("tool:1", &TestImage::busybox("1")));
    cluster.run(&format!("{image} --stdout ../out-{{index}} --stderr ../err"), "cat /version; echo oh >&2").ok();
    assert_eq!([cluster.read("../out-0"), cluster.read("../err")], ["1\n", "oh\n"]);

    cluster.write("data", "shipped\n");
    assert_eq!(cluster.run(&format!("{image} --ship data"), "cat data /version").ok(), "shipped\n1\n");
    for how in ["", "--array 1"] {
        assert_eq!(cluster.shell(&format!("echo in | neap run -i {how} {image} -- cat - data")).ok(), "in\nshipped\n");
    }
    let private = r#"touch "$NEAP_SCRATCH/a" /dev/shm/b; ls "$TMPDIR"; ls /dev/shm; test -S "$NEAP_NODE_SOCKET""#;
    assert_eq!(cluster.run(&format!("{image} --scratch --private-shm"), private).ok(), "a\nb\n");
    cluster.run(&image, &format!("test -x '{NEAP}'")).ok();

    let mut terminal = Terminal::start(cluster.script(&format!("run -t {image}"), "tty; cat /version"));
    terminal.see("/dev/pts/");
    assert!(terminal.wait().success());
}

#[test]
fn a_job_file_names_an_archive_and_mounts_relative_to_itself() {
    if !can_run_images() {
        return;
    }
    let cluster = up("");
    cluster.shell("mkdir -p job/in && echo data > job/in/file").ok();
    let image = |version| TestImage::busybox(version).config(json!({"Cmd": ["/bin/cat", "/version", "/in/file"]}));
    image("1").save(&cluster.path("job/tool.tar"));
    cluster.write("job/job.toml", "image = 'oci-archive:tool.tar'\nmount = ['in:/in:ro']");
    assert_eq!(cluster.neap("run job/job.toml").ok(), "1\ndata\n");

    image("2").save(&cluster.path("job/tool.tar"));
    cluster.neap("submit --suspended job/job.toml").ok();
    image("3").save(&cluster.path("job/tool.tar"));
    cluster.neap("continue 2").ok();
    let failed = cluster.task_when("2", |task| task["state"] == "failed");
    assert!(failed["note"].as_str().unwrap().contains("or was replaced"), "{failed}");

    cluster.neap("submit --image oci-archive:job/job.toml").exits(1, "it is not a whole OCI archive");
    cluster.neap("submit --image oci-archive:job/tool.tar:other").exits(1, "the archive has no such image");
}

#[test]
fn a_gangs_launcher_in_an_image_starts_its_work_in_the_other_members_root() {
    if !may_unshare() {
        return;
    }
    let Some((cluster, registry)) = with_registry() else { return };
    let image = registry.push("tool:1", &TestImage::busybox("1").layer(Layer::default().libraries_of(NEAP)));
    let script = r#"echo changed > /version; "$NEAP_REMOTE_SHELL" neap-member-1 'echo $NEAP_RANK; cat /version'"#;
    let ran = cluster.run(&format!("--image {image} --gang --launcher --array 0-1"), script);
    assert_eq!(ran.ok(), "1\n1\n");
}
