//! The scores that a trainer prints among its other output.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use rlsmith_engine::{Best, CurvePoint, Progress};
use rlsmith_search::statistics::Estimate;

pub(crate) const MARK: &str = "rlsmith score=";
/// The line with which a process that is kept ends a trial.
const END: &[u8] = b"rlsmith: the trial has ended";
const MAX_LINE: usize = 4096;
/// Beyond this, the curve keeps every second report, then every fourth, and so on.
const MOST_POINTS: usize = 200;

/// A score with its step, or a line that should have been one.
pub(crate) type Line = Result<(f64, Option<u64>), String>;

/// Loggers put these around and after values.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || ",;|)]}\"'".contains(c)
}

pub(crate) fn parse_line(line: &str) -> Option<Line> {
    let line = anstream::adapter::strip_str(line).to_string();
    let (_, rest) = line.rsplit_once(MARK)?;
    // A traceback may quote the code that prints scores.
    if !line.starts_with(MARK) && rest.starts_with(['{', '%', '$', '"', '\'']) {
        return None;
    }
    let number = |word: &str| word.strip_suffix('.').unwrap_or(word).parse::<f64>().ok();
    let mut words = rest.split(is_separator).filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default();
    // In 9,5 and 1,250 the comma may belong to the number.
    let after = rest.split_once(first).and_then(|(_, after)| after.strip_prefix(','));
    let is_ambiguous = after.is_some_and(|after| after.starts_with(|c: char| c.is_ascii_digit()));
    let score = number(first).filter(|score| score.abs() < 1e100 && !is_ambiguous);
    let step = match words.next().and_then(|word| word.strip_prefix("step=")) {
        Some(step) => number(step).filter(|step| (0.0..1e18).contains(step)).map(|step| Some(step as u64)),
        None => Some(None),
    };
    Some(score.zip(step).ok_or_else(|| format!("{MARK}{}", rest.trim())))
}

/// Passes output through, and sends on the scores in it.
pub(super) struct ScoreReader<R> {
    pub output: R,
    pub line: Vec<u8>,
    pub lines: mpsc::Sender<Line>,
    /// For a process that is kept: set when its trial ends, which ends this reader.
    pub is_idle: Option<Arc<AtomicBool>>,
}

impl<R: Read> Read for ScoreReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.is_idle.as_ref().is_some_and(|is_idle| is_idle.load(Ordering::SeqCst)) {
            return Ok(0);
        }
        let len = self.output.read(buffer)?;
        for &byte in buffer[..len].iter().chain(b"\n".iter().filter(|_| len == 0)) {
            if byte == b'\n' || byte == b'\r' {
                parse_line(&String::from_utf8_lossy(&self.line)).map(|line| self.lines.send(line));
                if let Some(is_idle) = self.is_idle.as_ref().filter(|_| self.line == END) {
                    is_idle.store(true, Ordering::SeqCst);
                }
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
        ScoreReader { output: output.as_bytes(), line: vec![], lines, is_idle: None }
            .read_to_end(&mut Vec::new())
            .unwrap();
        let expected = [Ok((-1.5, Some(1000))), Ok((2.0, None)), Err("rlsmith score=nan".into()), Ok((3.0, Some(9)))];
        assert_eq!(found.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_score_is_read_as_loggers_write_it_or_else_reported() {
        for line in [
            "INFO rlsmith score=9.5, step=100",
            "\x1b[32mINFO rlsmith score=9.5\x1b[0m step=100\x1b[0m",
            "[main] rlsmith score=\x1b[1;36m9.5\x1b[0m | step=100.",
            r#"{"message": "rlsmith score=9.5 step=100"}"#,
        ] {
            assert_eq!(parse_line(line), Some(Ok((9.5, Some(100)))), "{line}");
        }
        for value in ["9,5", "tensor(9.5)", "9.5%", "None", ""] {
            assert!(matches!(parse_line(&format!("INFO rlsmith score={value}")), Some(Err(_))), "{value}");
        }
        assert_eq!(parse_line("    print(f\"rlsmith score={score}\")"), None);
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
