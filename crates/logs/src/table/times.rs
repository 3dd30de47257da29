//! Time stamps, of which only the order and the gaps matter.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

/// A two-digit year comes first, since a four-digit one would accept it too.
const DATES: [&str; 17] = [
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%y",
    "%d-%b-%y",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d-%b-%Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y%m%d",
];
const TIMES: [&str; 5] = ["%H:%M:%S%.f", "%H:%M:%S,%3f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
const DAY_SECS: f64 = 86_400.0;
/// A step that takes this many times as long as usual is a gap.
const GAP: f64 = 1.5;

type Reader = Box<dyn Fn(&str) -> Option<f64>>;

fn secs(moment: NaiveDateTime) -> f64 {
    moment.and_utc().timestamp_micros() as f64 / 1e6
}

/// Every way of writing a time that is understood. One for the time of day alone says so.
fn readers() -> Vec<(Reader, bool)> {
    let number = |text: &str| text.replace(',', ".").parse().ok().filter(|value: &f64| value.is_finite());
    let mut readers: Vec<(Reader, bool)> = vec![(Box::new(number), false)];
    for zoned in ["%+", "%Y-%m-%d %H:%M:%S%.f%#z"] {
        readers
            .push((Box::new(move |text| Some(secs(DateTime::parse_from_str(text, zoned).ok()?.naive_utc()))), false));
    }
    for date in DATES {
        for format in TIMES.iter().flat_map(|time| [" ", "T", ", "].map(|between| format!("{date}{between}{time}"))) {
            let read = move |text: &str| {
                // Spreadsheets leave out the time at midnight.
                let midnight = || Some(NaiveDate::parse_from_str(text, date).ok()?.into());
                NaiveDateTime::parse_from_str(text.trim_end_matches(" UTC"), &format).ok().or_else(midnight).map(secs)
            };
            readers.push((Box::new(read), false));
        }
    }
    for time in TIMES {
        let read =
            move |text: &str| Some(secs(NaiveDate::default().and_time(NaiveTime::parse_from_str(text, time).ok()?)));
        readers.push((Box::new(read), true));
    }
    readers
}

pub(super) struct Timing {
    pub is_newest_first: bool,
    /// For each row but the first, whether it is not one usual step after the row before.
    pub gaps: Vec<bool>,
    /// Likewise, whether time stood still.
    pub repeats: Vec<bool>,
}

impl Timing {
    fn of(times: &[f64], wraps: bool) -> Self {
        let step = |pair: &[f64]| match pair[1] - pair[0] {
            step if wraps && step.abs() > DAY_SECS / 2.0 => step - DAY_SECS.copysign(step),
            step => step,
        };
        let steps: Vec<f64> = times.windows(2).map(step).collect();
        let mut moving: Vec<f64> = steps.iter().copied().filter(|&step| step != 0.0).collect();
        moving.sort_by(f64::total_cmp);
        let usual = moving.get(moving.len() / 2).copied().unwrap_or(1.0);
        Self {
            is_newest_first: usual < 0.0,
            gaps: steps.iter().map(|step| !(0.0..=GAP).contains(&(step / usual))).collect(),
            // Where stamps are coarser than steps, as when a spreadsheet has dropped the seconds, equal ones are usual.
            repeats: steps.iter().map(|&step| step == 0.0 && 10 * moving.len() > 9 * steps.len()).collect(),
        }
    }

    /// If day and month could be either way round, the reading with fewer gaps wins. The error is the first row that
    /// no reading gets past.
    pub fn read(stamps: &[String]) -> Result<Self, usize> {
        let mut furthest = 0;
        let mut best: Option<Self> = None;
        let gaps = |timing: &Self| timing.gaps.iter().filter(|&&gap| gap).count();
        for (read, wraps) in readers() {
            let times: Vec<f64> = stamps.iter().map_while(|stamp| read(stamp)).collect();
            furthest = furthest.max(times.len());
            if times.len() == stamps.len() {
                let timing = Self::of(&times, wraps);
                if gaps(&timing) == 0 {
                    return Ok(timing);
                }
                best = best.filter(|best| gaps(best) <= gaps(&timing)).or(Some(timing));
            }
        }
        best.ok_or(furthest)
    }
}
