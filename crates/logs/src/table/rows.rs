//! A table's rows, from their cells as text.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use rlsmith_base::text::counted;

use super::header::{Layout, plain};
use super::times::Timing;
use crate::array::{Array, Link, MAX_NUMBERS, MAX_ROWS, Raw, Values};

/// What historians and spreadsheets write for a value that is not there.
const MISSING: [&str; 15] = [
    "",
    "-",
    "--",
    "---",
    "?",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    "bad",
    "bad input",
    "no data",
    "i/o timeout",
    "#value!",
];

pub(super) struct Rows {
    layout: Layout,
    /// For each of the layout's groups.
    values: [Vec<f64>; 7],
    numbers: Vec<usize>,
    stamps: Vec<String>,
    episodes: Vec<u64>,
    /// The first rows with a decimal point, and with a decimal comma.
    marks: [Option<usize>; 2],
    has_passed_units: bool,
}

impl Rows {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            values: Default::default(),
            numbers: vec![],
            stamps: vec![],
            episodes: vec![],
            marks: [None; 2],
            has_passed_units: false,
        }
    }

    pub fn width(&self) -> usize {
        self.layout.names.len()
    }

    fn value(cell: &str) -> Option<f64> {
        cell.parse().ok().or_else(|| match cell.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(1.0),
            "false" | "no" | "off" => Some(0.0),
            word if MISSING.contains(&word) => Some(f64::NAN),
            other => other.replace('\u{2212}', "-").replacen(',', ".", 1).parse().ok(),
        })
    }

    /// `number` is the row's as a person counts. A blank row, the header again, and units below it are passed over.
    pub fn add(&mut self, number: usize, cells: &[impl AsRef<str>]) -> Result<(), String> {
        let cell = |place: usize| cells.get(place).map_or("", |cell| cell.as_ref().trim().trim_matches('"'));
        let layout = &self.layout;
        let places = || layout.groups().into_iter().flatten().copied();
        let is_header = places().all(|place| {
            !cell(place).starts_with(char::is_numeric) && plain(cell(place)) == plain(&layout.names[place])
        });
        if is_header || (0..cells.len()).all(|place| cell(place).is_empty()) {
            return Ok(());
        }
        if !std::mem::replace(&mut self.has_passed_units, true)
            && places().all(|place| Self::value(cell(place)).is_none_or(f64::is_nan))
        {
            return Ok(());
        }
        if self.numbers.len() == MAX_ROWS || self.values[0].len() > MAX_NUMBERS {
            return Err("it has over 20 million rows or 500 million numbers; keep a sample of the episodes".into());
        }
        for (group, values) in layout.groups().into_iter().zip(&mut self.values) {
            for &place in group {
                let text = cell(place);
                values.push(Self::value(text).ok_or_else(|| {
                    let (shown, name) = (text.chars().take(40).collect::<String>(), &layout.names[place]);
                    format!("row {number} has `{shown}` for `{name}`, which is not a number; correct it, or leave the cell empty")
                })?);
                for (first, mark) in self.marks.iter_mut().zip(['.', ',']) {
                    *first = first.or_else(|| text.contains(mark).then_some(number));
                }
            }
        }
        if let [Some(point), Some(comma)] = self.marks {
            return Err(format!(
                "row {point} has a number with a point and row {comma} one with a comma, so either could mark \
                 thousands; save the numbers with one decimal mark and no other"
            ));
        }
        self.numbers.push(number);
        self.stamps.extend(
            layout
                .time
                .map(|time| layout.date.map_or(cell(time).into(), |date| format!("{} {}", cell(date), cell(time)))),
        );
        if let Some(place) = layout.episode {
            // A label may stand only on its episode's first row.
            let earlier = self.episodes.last().copied().filter(|_| cell(place).is_empty());
            self.episodes
                .push(earlier.unwrap_or_else(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(cell(place))));
        }
        Ok(())
    }

    fn timing(&self) -> Result<Option<Timing>, String> {
        let Some(column) = self.layout.time else { return Ok(None) };
        Timing::read(&self.stamps).map(Some).map_err(|row| {
            format!(
                "row {} has `{}` for `{}`, which is not a time like those before it; write every time one way, such as \
                 2024-01-31 13:05:00",
                self.numbers[row],
                self.stamps[row].chars().take(40).collect::<String>(),
                self.layout.names[column]
            )
        })
    }

    pub fn finish(self) -> Result<Raw, String> {
        if self.numbers.is_empty() {
            return Err("it has no rows below its header; export it again".into());
        }
        // The flags and seeds may well be empty.
        for (places, values) in self.layout.groups().into_iter().zip(&self.values).take(4) {
            let is_empty = |&at: &usize| values[at..].iter().step_by(places.len()).all(|value| value.is_nan());
            if let Some(at) = (0..places.len()).find(is_empty) {
                return Err(format!(
                    "its column `{}` has no numbers; fill it in, or remove it",
                    self.layout.names[places[at]]
                ));
            }
        }
        let timing = self.timing()?;
        let same_episode = |row: usize| self.episodes.get(row) == self.episodes.get(row - 1);
        let is_repeat =
            |row: usize| row > 0 && same_episode(row) && timing.as_ref().is_some_and(|own| own.repeats[row - 1]);
        let mut order: Vec<usize> = (0..self.numbers.len()).filter(|&row| !is_repeat(row)).collect();
        let mut notes = Vec::new();
        if let Some(first) = (0..self.numbers.len()).find(|&row| is_repeat(row)) {
            let count = counted(self.numbers.len() - order.len(), "row");
            notes.push(format!(
                "the logs have {count} with the time of the row before, left out; the first is row {}",
                self.numbers[first]
            ));
        }
        if timing.as_ref().is_some_and(|timing| timing.is_newest_first) {
            order.reverse();
        }
        let link = |pair: &[usize]| match pair[0].max(pair[1]) {
            later if !same_episode(later) => Link::StartsEpisode,
            later if timing.as_ref().is_some_and(|timing| timing.gaps[later - 1]) => Link::AfterGap,
            _ => Link::Follows,
        };
        let links: Vec<Link> = std::iter::once(Link::StartsEpisode).chain(order.windows(2).map(link)).collect();
        let has_ended =
            |row: usize| self.values[4..6].iter().any(|flags| flags.get(row).is_some_and(|flag| flag.abs() > 0.0));
        let gaps: Vec<usize> =
            (1..order.len()).filter(|&at| links[at] == Link::AfterGap && !has_ended(order[at - 1])).collect();
        if let Some(&first) = gaps.first() {
            let (count, row) = (counted(gaps.len(), "gap"), self.numbers[order[first]]);
            notes.push(format!(
                "the logs have {count} in time, across which nothing is learned; the first is at row {row}"
            ));
        }
        let mut widths = self.layout.groups().map(<[usize]>::len).into_iter();
        let [observations, actions, next_observations, rewards, terminated, truncated, seeds] =
            self.values.map(|values| {
                let width = widths.next().unwrap_or(0);
                let ordered = order.iter().flat_map(|&row| &values[row * width..][..width]).copied().collect();
                Array {
                    rows: order.len(),
                    shape: vec![width],
                    is_column_major: false,
                    values: Values::Numbers(ordered),
                }
            });
        let if_any = |array: Array| Some(array).filter(|array| array.width() > 0);
        Ok(Raw {
            observations,
            actions,
            next_observations: if_any(next_observations),
            rewards: if_any(rewards),
            terminated: if_any(terminated),
            truncated: if_any(truncated),
            seeds: if_any(seeds),
            links,
            numbers: order.iter().map(|&row| self.numbers[row]).collect(),
            names: self.layout.observation.iter().map(|&place| plain(&self.layout.names[place])).collect(),
            spaces: None,
            notes,
        })
    }
}
