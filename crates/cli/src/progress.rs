//! Progress: a live line on a terminal, and plain lines anywhere else.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use rlsmith::internal::base::text;
use rlsmith::internal::engine::{Observer, Status, TrialUpdate};
use rlsmith::internal::external;

const BAR_STEPS: u64 = 1000;
/// Plain status lines start this far apart, and thin out as a run goes on.
const PLAIN_SECS: f64 = 10.0;

pub struct Progress {
    bar: Option<ProgressBar>,
    write_line: Box<dyn FnMut(&str) + Send>,
    interrupted: Box<dyn FnMut() -> bool + Send>,
    started: Instant,
    next_line_secs: f64,
    phase: &'static str,
    failures_shown: usize,
}

impl Progress {
    pub fn on_stderr(may_animate: bool, interrupted: Box<dyn FnMut() -> bool + Send>) -> Self {
        let mut progress = Self::plain(Box::new(|line| _ = writeln!(std::io::stderr(), "{line}")), interrupted);
        if may_animate && std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
        {
            let style =
                ProgressStyle::with_template("{bar:20.cyan/dim} {wide_msg}").map(|style| style.progress_chars("━╸─"));
            progress.bar = style.ok().map(|style| ProgressBar::new(BAR_STEPS).with_style(style));
        }
        progress
    }

    pub fn plain(write_line: Box<dyn FnMut(&str) + Send>, interrupted: Box<dyn FnMut() -> bool + Send>) -> Self {
        Self {
            bar: None,
            write_line,
            interrupted,
            started: Instant::now(),
            next_line_secs: PLAIN_SECS,
            phase: "",
            failures_shown: 0,
        }
    }

    fn say(&mut self, line: &str) {
        match &self.bar {
            Some(bar) => bar.suspend(|| (self.write_line)(line)),
            None => (self.write_line)(line),
        }
    }
}

/// An outside trainer has none to name.
fn in_brackets(algorithm: &str) -> String {
    if algorithm == external::ALGORITHM { String::new() } else { format!(" ({algorithm})") }
}

impl Observer for Progress {
    fn status(&mut self, status: &Status) {
        let secs = self.started.elapsed().as_secs_f64();
        let is_news = std::mem::replace(&mut self.phase, status.phase) != status.phase || secs >= self.next_line_secs;
        if self.bar.is_none() && !is_news {
            return;
        }
        let estimate = (status.done > 0.02 && secs > 1.0).then(|| secs * (1.0 - status.done) / status.done);
        let parts = [
            Some(status.phase.to_owned()),
            status
                .secs_left
                .map(|left| format!("{} left", text::secs(left)))
                .or(estimate.map(|left| format!("about {} left", text::secs(left)))),
            (status.trials > 1).then(|| format!("{} trials", status.trials)),
            status
                .best
                .as_ref()
                .map(|(score, algorithm)| format!("best so far {}{}", text::score(*score), in_brackets(algorithm))),
            status
                .tokens_spent()
                .filter(|&tokens| tokens > 0)
                .map(|tokens| format!("{} tokens spent", text::count(tokens))),
        ];
        let line = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        match &self.bar {
            Some(bar) => {
                bar.set_position((status.done * BAR_STEPS as f64) as u64);
                bar.set_message(line);
            }
            None => {
                self.next_line_secs = secs + PLAIN_SECS.max(secs / 10.0).min(Duration::from_mins(10).as_secs_f64());
                self.say(&line);
            }
        }
    }

    fn trial(&mut self, update: &TrialUpdate) {
        let name = format!("trial {}{}", update.trial, in_brackets(update.algorithm));
        if let Some(score) = update.lead {
            let steps = if update.train_steps > 0 {
                format!(" after {} steps", text::count(update.train_steps))
            } else {
                String::new()
            };
            self.say(&format!("{name} leads, validating at {}{steps}", text::score(score)));
        } else if let Some(failure) = update.failure.filter(|_| self.failures_shown < 5) {
            // The run's record has them all, in full.
            self.failures_shown += 1;
            self.say(&format!("{name} failed: {}", failure.lines().next().unwrap_or_default()));
        }
    }

    fn warning(&mut self, message: &str) {
        self.say(&format!("warning: {message}"));
    }

    fn interrupted(&mut self) -> bool {
        (self.interrupted)()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
