//! Time limits, lengths of time and points in time.

use jiff::{
    SignedDuration, ZonedDateTime,
    civil::{DateTime, Time},
    tz::TimeZone,
};
use neap_messages::{Millis, Timestamp};

use super::digits;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// A time limit, rounded up to whole minutes. 0 stands for none.
pub fn limit(text: &str) -> Result<Millis, String> {
    if ["infinite", "unlimited", "-1"].contains(&text.to_ascii_lowercase().as_str()) {
        return Ok(Millis(0));
    }
    let advice = "write it as MINUTES, MM:SS, HH:MM:SS, DAYS-HH, DAYS-HH:MM or DAYS-HH:MM:SS";
    let clock = text.split_once('-').map_or(text, |(_, clock)| clock);
    let units: &[u64] = match (text.contains('-'), clock.split(':').count()) {
        (true, 1..=3) => &[DAY, HOUR, MINUTE, 1],
        (false, 3) => &[HOUR, MINUTE, 1],
        (false, 1 | 2) => &[MINUTE, 1],
        _ => return Err(advice.into()),
    };
    let mut seconds = 0;
    for (number, unit) in text.replacen('-', ":", 1).split(':').zip(units) {
        seconds += u64::from(digits::<u32>(number).ok_or(advice)?) * unit;
    }
    Ok(Millis::secs(seconds.next_multiple_of(MINUTE)))
}

/// What a time of day without a date means.
#[derive(Clone, Copy, PartialEq)]
pub enum Bare {
    Today,
    Next,
}

/// A point in time, in the zone of `now`.
pub fn moment(text: &str, now: &ZonedDateTime, bare: Bare) -> Result<Timestamp, String> {
    let advice = "write it like now+90, now-2days, 16:00, tomorrow, 2030-01-31 or 2030-01-31T16:00";
    let moment = match text.to_ascii_lowercase().strip_prefix("now") {
        Some(offset) => offset_from_now(offset).and_then(|offset| now.checked_add(offset).ok()),
        None => date_and_time(text, now, bare).and_then(|time| time.to_zoned_datetime(now.time_zone().clone()).ok()),
    };
    Ok(Timestamp(moment.ok_or(advice)?.timestamp()))
}

/// Nothing, or a sign, a number and a unit. The default unit is the second.
fn offset_from_now(text: &str) -> Option<SignedDuration> {
    if text.is_empty() {
        return Some(SignedDuration::ZERO);
    }
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match text[number.len()..].trim_end_matches('s') {
        "" | "second" => 1,
        "minute" => MINUTE,
        "hour" => HOUR,
        "day" => DAY,
        "week" => 7 * DAY,
        _ => return None,
    };
    let count: i32 = if number.starts_with(['+', '-']) { number.parse().ok()? } else { return None };
    Some(SignedDuration::from_secs(i64::from(count) * unit as i64))
}

fn date_and_time(text: &str, now: &ZonedDateTime, bare: Bare) -> Option<DateTime> {
    let today = now.date();
    let time_of_day = match text.to_ascii_lowercase().as_str() {
        "today" => return Some(today.into()),
        "tomorrow" => return Some(today.tomorrow().ok()?.into()),
        "midnight" => Time::midnight(),
        "noon" => Time::constant(12, 0, 0, 0),
        _ if text.contains('-') => return text.parse().ok(),
        _ => Time::strptime("%H:%M:%S", text).or_else(|_| Time::strptime("%H:%M", text)).ok()?,
    };
    let day = if bare == Bare::Next && time_of_day < now.time() { today.tomorrow().ok()? } else { today };
    Some(day.to_datetime(time_of_day))
}

/// As `squeue` and `sinfo` print it: `0:04`, `1:02:03` or `1-02:00:00`.
pub fn show_short(seconds: u64) -> String {
    if seconds >= DAY {
        show_long(seconds)
    } else if seconds >= HOUR {
        format!("{}:{:02}:{:02}", seconds / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE)
    } else {
        format!("{}:{:02}", seconds / MINUTE, seconds % MINUTE)
    }
}

/// As `sacct` and `scontrol` print it: `00:00:04` or `1-02:00:00`.
pub fn show_long(seconds: u64) -> String {
    let clock = format!("{:02}:{:02}:{:02}", seconds % DAY / HOUR, seconds % HOUR / MINUTE, seconds % MINUTE);
    if seconds >= DAY { format!("{}-{clock}", seconds / DAY) } else { clock }
}

/// CPU time. Below an hour it has milliseconds, as in `01:02.345`.
pub fn show_cpu_time(time: Millis) -> String {
    let seconds = time.duration().as_secs();
    if seconds >= HOUR || time == Millis(0) {
        return show_long(seconds);
    }
    format!("{:02}:{:02}.{:03}", seconds / MINUTE, seconds % MINUTE, time.duration().subsec_millis())
}

/// In the local time zone, or `absent` if there is no such time.
pub fn show_moment(moment: Option<Timestamp>, absent: &str) -> String {
    match moment {
        Some(moment) => moment.0.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        None => absent.into(),
    }
}

/// The line above the output of `--long`.
pub fn show_now() -> String {
    ZonedDateTime::now().strftime("%a %b %d %H:%M:%S %Y").to_string()
}

pub fn now() -> Timestamp {
    Timestamp(jiff::Timestamp::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_in_minutes_and_is_rounded_up() {
        let cases = [("90", 90), ("1:30", 2), ("0-2", 120), ("6-24", 7 * 24 * 60), ("1:00:01", 61), ("UNLIMITED", 0)];
        for (text, minutes) in cases {
            assert_eq!(limit(text), Ok(Millis::secs(minutes * MINUTE)), "{text}");
        }
        for text in ["", "1h", "1:2:3:4", "1-2-3", "-5", "1:", "1-1:1:1:1"] {
            assert!(limit(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_limit_that_is_shown_reads_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let seconds = (random.u64(1..100) << random.u32(0..12)) * MINUTE;
            assert_eq!(limit(&show_short(seconds)), Ok(Millis::secs(seconds)));
            assert_eq!(limit(&show_long(seconds)), Ok(Millis::secs(seconds)));
        }
    }

    #[test]
    fn a_time_of_day_that_has_passed_is_tomorrows_for_a_start_and_todays_for_a_search() {
        let now: ZonedDateTime = "2030-01-31T12:00[UTC]".parse().unwrap();
        let read = |text, bare| moment(text, &now, bare).unwrap().0.to_string();
        assert_eq!(read("9:30", Bare::Next), "2030-02-01T09:30:00Z");
        assert_eq!(read("09:30", Bare::Today), "2030-01-31T09:30:00Z");
        assert_eq!(read("now+90", Bare::Next), "2030-01-31T12:01:30Z");
        assert_eq!(read("now-2days", Bare::Today), "2030-01-29T12:00:00Z");
        assert_eq!(read("2030-03-01T10:00", Bare::Today), "2030-03-01T10:00:00Z");
        assert_eq!(read("2030-03-01", Bare::Today), "2030-03-01T00:00:00Z");
    }
}
