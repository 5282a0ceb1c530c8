//! Certificates that expire.

use rcgen::{CertificateParams, DnType, Issuer, KeyPair, date_time_ymd};

use super::machines::{Machines, addresses, deployment, parsed};
use crate::*;

/// The check of this name, from what `neap doctor --json` has printed.
pub fn check(printed: &str, name: &str) -> Value {
    let report: Value = serde_json::from_str(printed).unwrap();
    let found = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
    found.unwrap_or_else(|| panic!("there is no check {name} in {printed}")).clone()
}

fn doctor(machines: &Machines, name: &str) -> Value {
    check(&machines.as_ann("doctor --json").stdout, name)
}

#[test]
fn the_doctor_warns_of_a_certificate_in_time_and_a_new_one_leaves_peoples_files_alone() {
    let [host] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {host} --nodes {host} --days 30")));
    let warning = doctor(&machines, "certificates");
    assert_eq!(warning["verdict"], "warning");
    assert!(warning["found"].as_str().unwrap().ends_with("in 29 days"), "{warning}");
    assert!(warning["fix"].as_str().unwrap().contains("neap deploy rotate certificates"));
    let anns_file = machines.cluster.read("site/people/ann.creds");

    assert_eq!(machines.rotate("rotate certificates"), ["accept", "retire"]);
    let mended = doctor(&machines, "certificates");
    assert_eq!(mended["verdict"], "ok");
    assert!(mended["found"].as_str().unwrap().ends_with("in 729 days"), "{mended}");
    assert_eq!(machines.cluster.read("site/people/ann.creds"), anns_file);
}

/// Puts a certificate that ended long ago in the place of the server's, in the deployment.
fn expire(cluster: &Cluster, host: &str) {
    let mut plan: Value = serde_json::from_str(&cluster.read("site/deployment.json")).unwrap();
    let key = |owner: &Value| KeyPair::from_pem(owner["key"].as_str().unwrap()).unwrap();
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, plan["authority"]["name"].as_str().unwrap());
    let issuer = Issuer::new(authority, key(&plan["authority"]));
    let mut server = CertificateParams::new([host.to_owned()]).unwrap();
    server.not_after = date_time_ymd(2020, 1, 1);
    let certificate = server.signed_by(&key(&plan["identities"][host]), &issuer).unwrap().pem();

    cluster.write(&format!("site/hosts/{host}/server.pem"), &certificate);
    plan["identities"][host]["certificate"] = json!(certificate);
    cluster.write("site/deployment.json", plan.to_string());
}

#[test]
fn a_cluster_whose_certificate_has_expired_is_mended_as_the_doctor_says() {
    let [host] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {host} --nodes {host}")));
    expire(&machines.cluster, &host);
    machines.install(&host);
    let failure = doctor(&machines, "connection");
    assert_eq!(failure["verdict"], "failed");
    assert!(failure["fix"].as_str().unwrap().contains("--next --unchecked"), "{failure}");

    machines.deploy("rotate certificates").ok();
    machines.cluster.neap("deploy rotate --next --dir site").exits(1, "certificate expired");
    machines.finish(parsed(machines.deploy("rotate --next --unchecked")));
    machines.as_ann("run -- true").ok();
}
