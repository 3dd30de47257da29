//! The checker `command`, which runs a reply in the sandbox.

use std::sync::{LazyLock, Mutex, PoisonError};

use regex::Regex;
use rlsmith_base::Failure;
use rlsmith_base::text::plain;
use rlsmith_engine::Monitor;
use rlsmith_engine::platform::side_by_side;
use rlsmith_engine::sandbox::{Ending, Program, Ran, Sandbox};

use super::rules::references;
use super::{Grade, Sample};
use crate::data::Row;
use crate::task::Task;
use crate::task::checks::{Command, Part, Pay};

const MOST_FILE_BYTES: u64 = 64 << 20;
const MOST_CASES: usize = 1000;
/// A reply and the row's own program are timed in turn this often, and each one's best time counts.
const TIMINGS: usize = 3;

/// Two timings at once would slow each other.
static TIMING: Mutex<()> = Mutex::new(());

type Files = Vec<(String, Vec<u8>)>;

struct Case {
    input: String,
    /// It never enters the sandbox.
    output: Option<String>,
}

pub(super) struct Runner {
    pub sandbox: Sandbox,
    files: Files,
}

fn cases_of(table: &Command, row: &Row) -> Option<Vec<Case>> {
    let Some(column) = &table.cases else { return Some(vec![Case { input: String::new(), output: None }]) };
    let case = |own: &serde_json::Value| {
        let input = own.get("input").filter(|input| !input.is_null()).map(plain).unwrap_or_default();
        Some(Case { input, output: Some(plain(own.get("output")?)) })
    };
    row.structured(column)?.as_array().filter(|all| (1..=MOST_CASES).contains(&all.len()))?.iter().map(case).collect()
}

/// What a row lacks, if anything.
pub(super) fn lack(table: &Command, part: &Part, row: &Row) -> Option<String> {
    if let Some(column) = table.row_files.values().find(|column| row.cell(column).is_none()) {
        return Some(format!("there is no `{column}`"));
    }
    if let (Some(column), None) = (&table.cases, cases_of(table, row)) {
        return Some(format!(
            "`{column}` is not a list of 1 to {MOST_CASES} cases like {{\"input\": \"2 3\", \"output\": \"5\"}}"
        ));
    }
    (table.pay() == Pay::Speed && row.references(&part.column).is_empty())
        .then(|| format!("there is no `{}` to time the reply against", part.column))
}

/// From the last line that sums tests up as pytest and cargo do, or else from TAP's lines.
pub(super) fn share_passed(output: &str) -> Option<f64> {
    static COUNT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([0-9]+) (passed|failed|error)").expect("it is valid"));
    let mut counts = [0.0, 0.0];
    if let Some(summary) = output.lines().rfind(|line| COUNT.is_match(line)) {
        for found in COUNT.captures_iter(summary) {
            counts[usize::from(&found[2] != "passed")] += found[1].parse::<f64>().ok()?;
        }
    } else {
        counts = ["ok", "not ok"].map(|mark| {
            output.lines().filter(|line| format!("{line} ").starts_with(&format!("{mark} "))).count() as f64
        });
        // Tests that were planned and never ran have failed.
        let planned = output.lines().find_map(|line| line.trim().strip_prefix("1..")?.parse::<f64>().ok());
        counts[1] = counts[1].max(planned.unwrap_or(0.0) - counts[0]);
    }
    Some(counts[0] / (counts[0] + counts[1])).filter(|share| share.is_finite())
}

fn excerpt(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(200).collect::<String>())
}

impl Case {
    /// Why it failed, if it did.
    fn complaint(&self, ran: &Ran) -> Option<String> {
        let printed = String::from_utf8_lossy(&ran.output);
        let problem = match &self.output {
            _ if !ran.has_succeeded() => ran.complaint(),
            Some(right) if !printed.trim().lines().map(str::trim_end).eq(right.trim().lines().map(str::trim_end)) => {
                format!("It printed {}, not {}.", excerpt(&printed), excerpt(right))
            }
            _ => return None,
        };
        Some(if self.input.is_empty() { problem } else { format!("It was given {}. {problem}", excerpt(&self.input)) })
    }
}

impl Runner {
    pub fn new(table: &Command, task: &Task) -> Result<Self, String> {
        let read = |name: &String| {
            let path = task.folder.join(name);
            let bytes =
                path.metadata().ok().filter(|own| own.len() <= MOST_FILE_BYTES).and_then(|_| std::fs::read(&path).ok());
            let refusal = format!(
                "`files` names {name}, which is no file of at most 64 MiB; paths start from the task file's folder"
            );
            Ok((name.clone(), bytes.ok_or(refusal)?))
        };
        let files = table.files.iter().map(read).collect::<Result<_, String>>()?;
        Ok(Self { sandbox: table.sandbox(&task.folder, task.timeout_secs)?, files })
    }

    pub fn grade(
        &self,
        table: &Command,
        part: &Part,
        samples: &[Sample],
        threads: usize,
        monitor: &Monitor,
    ) -> Result<Vec<Grade>, Failure> {
        let tested = side_by_side(samples, threads, |own| self.test(table, own.row, own.text, monitor));
        let pay = |(sample, tested): (&Sample, Result<_, Failure>)| match tested? {
            (_, Some(files)) if table.pay() == Pay::Speed => self.time(table, part, sample.row, &files, monitor),
            (grade, _) => Ok(grade),
        };
        samples.iter().zip(tested).map(pay).collect()
    }

    fn run(&self, table: &Command, files: &Files, case: &Case, monitor: &Monitor) -> Result<Ran, Failure> {
        self.sandbox.run(&Program { command: &table.command, files, input: case.input.as_bytes() }, monitor)
    }

    /// The scratch folder's files, or why the reply cannot be built.
    fn build(
        &self,
        table: &Command,
        row: &Row,
        text: &str,
        monitor: &Monitor,
    ) -> Result<Result<Files, String>, Failure> {
        let mut files = self.files.clone();
        let cell = |column: &String| row.cell(column).map(plain).unwrap_or_default().into_bytes();
        files.extend(table.row_files.iter().map(|(name, column)| (name.clone(), cell(column))));
        files.push((table.file().into(), format!("{}\n", text.trim_end()).into_bytes()));
        if let Some(build) = &table.build {
            // The scratch folder ends with its sandbox, so the program comes out as output.
            let command = format!("({build}\n) >&2 && cat program");
            let sandbox = Sandbox { output_bytes: self.sandbox.disk_bytes, ..self.sandbox.clone() };
            let built = sandbox.run(&Program { command: &command, files: &files, input: &[] }, monitor)?;
            if !built.has_succeeded() {
                return Ok(Err(format!("It could not be built. {}", built.complaint())));
            }
            files.push(("program".into(), built.output));
        }
        Ok(Ok(files))
    }

    /// With the files, if every test passes.
    fn test(
        &self,
        table: &Command,
        row: &Row,
        text: &str,
        monitor: &Monitor,
    ) -> Result<(Grade, Option<Files>), Failure> {
        let files = match self.build(table, row, text, monitor)? {
            Ok(files) => files,
            Err(complaint) => return Ok((Grade::with(0, complaint), None)),
        };
        let cases = cases_of(table, row).unwrap_or_default();
        let pays_shares = table.pay() == Pay::Tests;
        let mut complaints = Vec::new();
        for case in &cases {
            let ran = self.run(table, &files, case, monitor)?;
            let complaint = case.complaint(&ran);
            if matches!(ran.ending, Ending::Exceeded(_)) || (complaint.is_some() && !pays_shares) {
                return Ok((Grade::with(0, complaint.unwrap_or_default()), None));
            }
            if pays_shares && case.output.is_none() {
                // A runner that fails after saying that all passed has crashed.
                let share =
                    share_passed(&String::from_utf8_lossy(&ran.output)).filter(|&own| own < 1.0 || complaint.is_none());
                let words = complaint.unwrap_or(if share.is_some() { "" } else { "No test was run." }.into());
                return Ok((Grade::with(share.unwrap_or(0.0), words), None));
            }
            complaints.extend(complaint);
        }
        let share = 1.0 - complaints.len() as f64 / cases.len().max(1) as f64;
        Ok((
            Grade::with(share, complaints.first().cloned().unwrap_or_default()),
            complaints.is_empty().then_some(files),
        ))
    }

    /// How many times as fast as the row's own program a right one is.
    fn time(
        &self,
        table: &Command,
        part: &Part,
        row: &Row,
        files: &Files,
        monitor: &Monitor,
    ) -> Result<Grade, Failure> {
        let of_row = |complaint| Grade::of_fault(format!("the row's own `{}` fails. {complaint}", part.column));
        let reference =
            match self.build(table, row, &references(part, row).into_iter().next().unwrap_or_default(), monitor)? {
                Ok(files) => files,
                Err(complaint) => return Ok(of_row(complaint)),
            };
        let cases = cases_of(table, row).unwrap_or_default();
        let _alone = TIMING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut best = [f64::MAX; 2];
        for turn in 0..2 * TIMINGS {
            let mut secs = 0.0;
            for case in &cases {
                let ran = self.run(table, [files, &reference][turn % 2], case, monitor)?;
                if let Some(complaint) = case.complaint(&ran) {
                    return Ok(if turn % 2 == 0 { Grade::with(0, complaint) } else { of_row(complaint) });
                }
                secs += ran.secs;
            }
            best[turn % 2] = best[turn % 2].min(secs);
        }
        let speed = best[1] / best[0];
        Ok(Grade::with(speed, format!("It is right, and {speed:.2} times as fast as the original.")))
    }
}
