//! Certificates and logins that are about to expire.

use std::time::Duration;

use neap_bus::{Bus, CertificateExpiry, CertificateKind, wall};
use neap_messages::Timestamp;

use super::{Check, Verdict};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// A rotation of the authority needs everybody to take a new file, and some of them are away for weeks.
const WARN_BEFORE: Duration = Duration::from_secs(60 * DAY.as_secs());
/// The certificates of the first releases end in the year 4096.
const NEVER: Duration = Duration::from_secs(1000 * 365 * DAY.as_secs());

pub const FIX_FOR_EXPIRED: &str = "if this machine's clock is right, run `neap deploy rotate certificates`, and go \
                                   through its stages with `--next --unchecked`";

pub async fn examine(bus: &Bus) -> Vec<Check> {
    bus.visit_servers().await;
    let now = wall();
    let mut checks = Vec::from_iter(certificates(&bus.certificate_expiries(), now));
    if let Some(expires) = bus.login_expires() {
        let mut check = Check::new("login", format!("its JWT {}", in_words(expires, now)));
        if expires.since(now) < WARN_BEFORE {
            check = check.but(Verdict::Warning, "have a new one issued, as by `neap deploy rotate passwords`");
        }
        checks.push(check);
    }
    checks
}

/// Judges the certificate that expires first. Without TLS there is nothing to check.
fn certificates(expiries: &[CertificateExpiry], now: Timestamp) -> Option<Check> {
    let first = expiries.iter().min_by_key(|expiry| expiry.expires)?;
    let left = first.expires.since(now);
    if left > NEVER {
        return Some(Check::new("certificates", "they do not expire"));
    }
    let found = format!("that of the {} {} {}", first.kind.as_str(), first.name, in_words(first.expires, now));
    let check = Check::new("certificates", found);
    Some(match first.kind {
        _ if left >= WARN_BEFORE => check,
        CertificateKind::Server if left.is_zero() => check.but(Verdict::Failed, FIX_FOR_EXPIRED),
        CertificateKind::Server => check.but(
            Verdict::Warning,
            "run `neap deploy rotate certificates`; servers that are not the deployment's need new ones from their owner",
        ),
        CertificateKind::Authority => check.but(Verdict::Warning, "run `neap deploy rotate authority`"),
    })
}

fn in_words(expires: Timestamp, now: Timestamp) -> String {
    let date = expires.0.strftime("%F");
    if expires <= now {
        return format!("expired on {date}");
    }
    match expires.since(now).as_secs() / DAY.as_secs() {
        0 | 1 => format!("expires on {date}, at {} UTC", expires.0.strftime("%R")),
        days => format!("expires on {date}, in {days} days"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_certificate_that_expires_first_decides() {
        let on_day = |day: i64| Timestamp::from_micros(day * DAY.as_micros() as i64).unwrap();
        let expiries = [
            CertificateExpiry { kind: CertificateKind::Authority, name: "ca".into(), expires: on_day(3650) },
            CertificateExpiry { kind: CertificateKind::Server, name: "a".into(), expires: on_day(730) },
        ];
        let checks = [0, 670, 671, 731].map(|day| certificates(&expiries, on_day(day)).unwrap());
        assert_eq!(json!(checks.each_ref().map(|check| check.verdict)), json!(["ok", "ok", "warning", "failed"]));
        assert_eq!(checks[2].found, "that of the server a expires on 1972-01-01, in 59 days");
    }
}
