//! Registries that want a login, or TLS.

use super::*;

const PASSWORD: &str = "an-unusual-password";

#[test]
fn a_login_reaches_the_registry_and_is_in_no_file_but_that_of_the_uploads() {
    if !can_run_images() {
        return;
    }
    let cluster = up("");
    let registry = Registry::with_login("ann", PASSWORD);
    let image = registry.push("private:1", &TestImage::busybox("1"));
    let home = tempfile::tempdir().unwrap();
    let with_config = |config: Value, words: &str| {
        fs::write(home.path().join("config.json"), config.to_string()).unwrap();
        let path = format!("{}:/usr/bin:/bin", home.path().display());
        let mut command = cluster.script(&format!("{words} --image {image}"), "env; cat /version");
        Running::start(command.env("DOCKER_CONFIG", home.path()).env("XDG_RUNTIME_DIR", home.path()).env("PATH", path))
            .finish()
    };
    let login =
        |password: &str| json!({"auths": {&registry.address: {"auth": Registry::encode_login("ann", password)}}});
    with_config(json!({}), "submit").exits(1, "wants a login");
    with_config(login("wrong"), "submit").exits(1, "refuses the login of ann");

    with_config(login(PASSWORD), "submit --suspended").ok();
    let helper = format!("#!/bin/sh\ncat > /dev/null\necho '{}'\n", json!({"Username": "ann", "Secret": PASSWORD}));
    fs::write(home.path().join("helper"), helper).unwrap();
    cluster.shell(&format!("cd '{}' && install helper docker-credential-test", home.path().display())).ok();
    assert!(with_config(json!({"credsStore": "test"}), "run").ok().ends_with("\n1\n"));
    cluster.shell("neap backup backup && neap events --json > events && neap status 1 --json > status").ok();

    let encoded = Registry::encode_login("ann", PASSWORD);
    let files = cluster.shell(&format!("grep -rlF -D skip -e {PASSWORD} -e {encoded} ..")).ok();
    assert!(files.lines().all(|file| file.contains("/OBJ_neap-default-uploads/")), "{files}");
    assert_ne!(cluster.shell(&format!("gzip -dcf backup | grep -qaF {PASSWORD}")).code, Some(0));

    let restored = Cluster::new(NEAP);
    Running::start(restored.command("restore").arg(cluster.path("backup"))).finish().ok();
    restored.neap("up --cpu 4 --mem 2G --yield off").ok();
    restored.neap("continue 1").ok();
    let failed = restored.task_when("1", |task| task["state"] == "failed");
    assert!(failed["note"].as_str().unwrap().contains("no longer has your login"), "{failed}");
}

#[test]
fn a_registry_with_tls_is_used_only_if_its_certificate_is_trusted() {
    if !can_run_images() {
        return;
    }
    let cluster = Cluster::new(NEAP);
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    cluster.write("registry.crt", made.cert.pem());
    cluster.write("registry.key", made.signing_key.serialize_pem());
    let plain = Registry::start();
    plain.push("tool:1", &TestImage::busybox("1"));
    let registry = plain.behind_tls(&cluster.path("registry.crt"), &cluster.path("registry.key"));

    let trusting = r#"SSL_CERT_FILE="$PWD/registry.crt""#;
    cluster.shell(&format!("{trusting} neap up --cpu 4 --mem 2G --yield off")).ok();
    let run = format!("neap run --image {}/tool:1 -- cat /version", registry.address);
    cluster.shell(&run).exits(125, "invalid peer certificate");
    cluster.shell(&format!("SSL_CERT_FILE=/dev/null {run}")).exits(125, "knows no certificate authority");
    assert_eq!(cluster.shell(&format!("{trusting} {run}")).ok(), "1\n");
}
