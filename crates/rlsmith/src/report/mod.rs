//! What a run found, for people: one offline HTML page, a CSV of the trials, and TensorBoard logs.
//! All three are made from the run's folder alone, so they work on a run that is still going on.

mod about;
mod charts;
mod reward_report;
mod rewards;
mod stored;
mod table;
pub(crate) mod tensorboard;
#[cfg(test)]
mod tests;
mod verdict;

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::files::stream_atomically;
use serde_json::{Map, Value, json};

use self::stored::Run;
use crate::crew::Observer;

pub(crate) use self::about::check_about;

const PAGE: &str = "report.html";
const CSV: &str = "trials.csv";
/// Near the start of every report, so that nothing else is ever replaced by one.
const MARK: &str = "<!-- rlsmith report -->";
/// Written from where it lies in the program, so that no copy of its 4.6 MB is made.
const PLOTLY: &str = include_str!(concat!(env!("OUT_DIR"), "/plotly.js"));

#[derive(Default)]
pub struct Reporting {
    /// For the page; by default it goes in the run's folder.
    pub out: Option<PathBuf>,
    pub tensorboard: bool,
    /// Laid over the fields that the run was given.
    pub about: Map<String, Value>,
}

#[derive(serde::Serialize)]
pub struct Reported {
    pub report: PathBuf,
    pub csv: PathBuf,
    pub tensorboard: Option<PathBuf>,
    pub finished: bool,
    pub verdict: String,
}

pub fn report(folder: &Path, reporting: &Reporting) -> Result<Reported, Error> {
    check_about(&reporting.about).map_err(Error::Input)?;
    let mut run = Run::read(folder)?;
    run.manifest.request.extras.about.extend(reporting.about.clone());
    if reporting.tensorboard {
        run.trials.iter().try_for_each(|trial| tensorboard::write(folder, trial))?;
    }
    run.trials.iter_mut().for_each(|trial| trial.include_stint());
    write(&run, reporting)
}

/// The trials as flat records, with a key for each setting.
pub fn records(folder: &Path) -> Result<Vec<Map<String, Value>>, Error> {
    Ok(Run::read(folder)?.trials.iter().map(table::record).collect())
}

/// Ends a sitting with its report, also one that failed, since the report then holds the causes.
pub(crate) fn conclude<T>(run: PathBuf, result: Result<T, Error>, observer: &mut dyn Observer) -> Result<T, Error> {
    if let Err(Error::Interrupted { .. }) = result {
        return Err(rlsmith_base::interrupted(Some(run)));
    }
    let written = Run::read(&run).and_then(|mut run| {
        run.trials.iter_mut().for_each(|trial| trial.include_stint());
        (!run.trials.is_empty()).then(|| write(&run, &Reporting::default())).transpose()
    });
    match (&result, written) {
        (Ok(_), Err(error)) => observer.warning(&format!("there is no report: {error}")),
        (Err(_), Ok(Some(reported))) => observer
            .warning(&format!("the run failed; {} has what it reached, and every cause", reported.report.display())),
        _ => {}
    }
    result
}

fn write(run: &Run, reporting: &Reporting) -> Result<Reported, Error> {
    let page = reporting.out.clone().unwrap_or(run.folder.join(PAGE));
    let csv = if reporting.out.is_some() { page.with_extension("csv") } else { run.folder.join(CSV) };
    if page == csv {
        return Err(Error::Input(format!("{} is for the page; end its name with .html", page.display())));
    }
    for (path, mark) in [(&page, MARK), (&csv, table::CSV_START)] {
        rlsmith_base::files::refuse_to_replace(path, mark, "report")?;
    }
    let unwritable = |path: &Path, error: std::io::Error| {
        Error::Input(format!(
            "cannot write {}: {error}; choose another place with `rlsmith report --out`",
            path.display()
        ))
    };
    let verdict = verdict::of(run);
    let (before, after) = render(run, &verdict)?;
    stream_atomically(&page, |file| {
        [&before, PLOTLY, &after].iter().try_for_each(|part| file.write_all(part.as_bytes()))
    })
    .map_err(|error| unwritable(&page, error))?;
    stream_atomically(&csv, |file| table::write_csv(&run.trials, file)).map_err(|error| unwritable(&csv, error))?;
    let tensorboard = reporting.tensorboard.then(|| run.folder.join(tensorboard::FOLDER));
    Ok(Reported { report: page, csv, tensorboard, finished: run.result.is_some(), verdict: verdict.headline })
}

/// The page up to the chart library, and after it.
fn render(run: &Run, verdict: &verdict::Verdict) -> Result<(String, String), Error> {
    let (mattered, result) = (charts::what_mattered(run), run.result.as_ref());
    let context = json!({
        "name": run.manifest.request.env.label(),
        "version": env!("CARGO_PKG_VERSION"),
        "verdict": verdict,
        "algorithms": table::algorithms(run),
        "mattered": mattered,
        "rewards": rewards::of(run),
    "curriculum": run.leader().and_then(|trial| trial.config.values.get("curriculum")),
    "is_study": run.study().is_some(),
    "failures": table::failures(run),
        "retrain": result.and_then(|result| result.retrain.as_ref()),
        "settings": table::winning_settings(run),
        "reward_report": reward_report::sections(run),
    });
    let page = minijinja::Environment::new()
        .render_named_str("page.html", include_str!("page.html"), minijinja::value::Serde(context))
        .map_err(|error| Error::Failed(format!("the report's template is broken: {error}")))?;
    // Within a script element, only `<` can start anything else than JSON.
    let data = json!({"charts": charts::all(run, &mattered), "table": table::sortable(run)});
    let data = data.to_string().replace('<', "\\u003c");
    let before = format!(
        "<!doctype html>\n{MARK}\n{page}\n<style>\n{}</style>\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n<script>",
        include_str!("page.css")
    );
    Ok((before, format!("</script>\n<script>\n{}</script>\n", include_str!("page.js"))))
}
