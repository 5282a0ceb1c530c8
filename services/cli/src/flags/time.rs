//! A point in time, as people type it.

use jiff::{Span, ZonedDateTime, civil};
use neap_messages::{BadValue, Millis, Timestamp};

/// A length of time means that long ago, and a time of day the last time that the clock showed it.
pub fn past(text: &str) -> Result<Timestamp, BadValue> {
    parse(text, &ZonedDateTime::now(), Direction::Back)
}

/// A length of time means that long from now, and a time of day the next time that the clock shows it.
pub fn future(text: &str) -> Result<Timestamp, BadValue> {
    parse(text, &ZonedDateTime::now(), Direction::Forward)
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Back,
    Forward,
}

fn parse(text: &str, now: &ZonedDateTime, direction: Direction) -> Result<Timestamp, BadValue> {
    let advice = "write a length of time like 2h, or a time like 22:00, 2030-01-31, \"2030-01-31 22:00\" or 2030-01-31T22:00:00Z";
    interpret(text.trim(), now, direction).map(Timestamp).ok_or_else(|| BadValue::new(text, "a time", advice))
}

/// A time without a zone is in that of `now`.
fn interpret(text: &str, now: &ZonedDateTime, direction: Direction) -> Option<jiff::Timestamp> {
    if let Ok(time) = text.parse() {
        return Some(time);
    }
    if let Ok(time) = text.parse::<civil::DateTime>() {
        return Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp());
    }
    // Without a colon, a bare number would pass for an hour.
    if text.contains(':') {
        let today = now.with().time(text.parse().ok()?).build().ok()?;
        let days = match direction {
            Direction::Back if today > *now => -1,
            Direction::Forward if today < *now => 1,
            Direction::Back | Direction::Forward => 0,
        };
        return Some(today.checked_add(Span::new().days(days)).ok()?.timestamp());
    }
    let length = text.parse::<Millis>().ok()?.duration();
    match direction {
        Direction::Back => now.timestamp().checked_sub(length).ok(),
        Direction::Forward => now.timestamp().checked_add(length).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::{Direction::*, *};

    #[test]
    fn a_time_is_local_and_lies_on_the_side_that_the_flag_means() {
        let now: ZonedDateTime = "2030-01-31T12:00:00+02:00[+02:00]".parse().unwrap();
        for (text, direction, expected) in [
            ("90m", Back, "2030-01-31T08:30:00Z"),
            ("2h", Forward, "2030-01-31T12:00:00Z"),
            ("22:00", Back, "2030-01-30T20:00:00Z"),
            ("22:00:00", Forward, "2030-01-31T20:00:00Z"),
            ("08:00", Forward, "2030-02-01T06:00:00Z"),
            ("2030-01-02", Back, "2030-01-01T22:00:00Z"),
            ("2030-02-02 09:30", Forward, "2030-02-02T07:30:00Z"),
            ("2030-02-02T09:30:00Z", Forward, "2030-02-02T09:30:00Z"),
        ] {
            assert_eq!(parse(text, &now, direction).unwrap().0.to_string(), expected, "{text}");
        }
        for text in ["", "10", "25:00", "2030-02-30", "soon", "-2h"] {
            assert!(parse(text, &now, Forward).is_err(), "{text}");
        }
    }
}
