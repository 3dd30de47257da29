//! The scores that a trainer prints among its other output.

use std::io::Read;
use std::sync::mpsc;

use rlsmith_engine::{Best, CurvePoint, Progress};
use rlsmith_search::statistics::Estimate;

pub(super) const MARK: &str = "rlsmith score=";
const MAX_LINE: usize = 4096;
/// Beyond this, the curve keeps every second report, then every fourth, and so on.
const MOST_POINTS: usize = 200;

/// A score with its step, or a line that should have been one.
pub(super) type Line = Result<(f64, Option<u64>), String>;

fn parse_line(line: &str) -> Option<Line> {
    let (_, rest) = line.rsplit_once(MARK)?;
    let mut words = rest.split_whitespace();
    // What is no number at all may be a traceback's quotation of the code that prints scores.
    let score: Option<f64> = words.next().and_then(|score| score.parse().ok());
    let score = (score.is_some() || line.starts_with(MARK)).then_some(score)?.filter(|score| score.abs() < 1e100);
    let step = match words.next().and_then(|word| word.strip_prefix("step=")) {
        Some(step) => step.parse::<f64>().ok().filter(|step| (0.0..1e18).contains(step)).map(|step| Some(step as u64)),
        None => Some(None),
    };
    Some(score.zip(step).ok_or_else(|| format!("{MARK}{}", rest.trim())))
}

/// Passes output through, and sends on the scores in it.
pub(super) struct ScoreReader<R> {
    pub output: R,
    pub line: Vec<u8>,
    pub lines: mpsc::Sender<Line>,
}

impl<R: Read> Read for ScoreReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.output.read(buffer)?;
        for &byte in buffer[..len].iter().chain(b"\n".iter().filter(|_| len == 0)) {
            if byte == b'\n' || byte == b'\r' {
                parse_line(&String::from_utf8_lossy(&self.line)).map(|line| self.lines.send(line));
                self.line.clear();
            } else {
                self.line.drain(..if self.line.len() >= MAX_LINE { MAX_LINE / 2 } else { 0 });
                self.line.push(byte);
            }
        }
        Ok(len)
    }
}

/// Adds the score of report number `report`. The curve stays evenly spread, and always ends with the latest.
pub(super) fn record(progress: &mut Progress<()>, report: usize, score: f64, step: Option<u64>, secs: f64) {
    let stride = |reports: usize| reports.div_ceil(MOST_POINTS).next_power_of_two();
    if report > 0 && !(report - 1).is_multiple_of(stride(report)) {
        progress.curve.pop();
    }
    if stride(report + 1) > stride(report) {
        progress.curve = progress.curve.drain(..).step_by(2).collect();
    }
    let train_steps = step.unwrap_or(progress.train_steps);
    progress.curve.push(CurvePoint {
        train_steps,
        env_steps: train_steps,
        secs,
        validation: Some(score),
        ..CurvePoint::default()
    });
    progress.train_steps = train_steps;
    progress.env_steps = train_steps;
    progress.secs = secs;
    progress.best = Some(Best { train_steps, score: Some(Estimate::of(&[score])), ..Best::default() });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_found_among_progress_bars_and_in_an_unfinished_last_line() {
        let output = format!(
            "50%|##\rrlsmith score=-1.5 step=1e3\r\n{}rlsmith score=2\n    print('rlsmith score=%d')\n\
             INFO rlsmith score=nan\nrlsmith score=3 step=9",
            "#".repeat(9000)
        );
        let (lines, found) = mpsc::channel();
        ScoreReader { output: output.as_bytes(), line: vec![], lines }.read_to_end(&mut Vec::new()).unwrap();
        let expected = [Ok((-1.5, Some(1000))), Ok((2.0, None)), Err("rlsmith score=nan".into()), Ok((3.0, Some(9)))];
        assert_eq!(found.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_curve_of_many_reports_stays_evenly_spread() {
        let mut progress = Progress::default();
        for report in 0..10_000 {
            record(&mut progress, report, 0.0, Some(report as u64), 0.0);
        }
        let steps: Vec<u64> = progress.curve.iter().map(|point| point.train_steps).collect();
        assert_eq!(steps, (0..10_000).step_by(64).chain([9999]).collect::<Vec<_>>());
    }
}
