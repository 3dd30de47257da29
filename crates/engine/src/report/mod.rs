//! What a run found, for people: one offline HTML page, a CSV of the trials, and TensorBoard logs.
//! All three are made from the run's folder alone, so they work on a run that is still going on.

mod charts;
mod summary;
mod table;
pub(crate) mod tensorboard;

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::files::{refuse_to_replace, stream_atomically};
use rlsmith_base::text::plain;
use serde_json::{Map, Value, json};

pub use self::charts::{chart, label, line};
use self::summary::Top;
use crate::description::{Description, Section, StoredRun};
use crate::problem::Problem;
use crate::store;
use crate::trial::Detail;

const PAGE: &str = "report.html";
const CSV: &str = "trials.csv";
/// Near the start of every report, so that nothing else is ever replaced by one.
const MARK: &str = "<!-- rlsmith report -->";
/// Written from where it lies in the program, so that no copy of its 4.6 MB is made.
pub(crate) const PLOTLY: &str = include_str!(concat!(env!("OUT_DIR"), "/plotly.js"));

#[derive(serde::Serialize)]
pub struct Reported {
    pub report: PathBuf,
    pub csv: PathBuf,
    pub tensorboard: Option<PathBuf>,
    pub finished: bool,
    pub verdict: String,
}

/// The trials as flat records, with a key for each setting.
pub fn records(folder: &Path) -> Result<Vec<Map<String, Value>>, Error> {
    Ok(store::read_trials::<()>(folder)?.iter().map(table::record).collect())
}

/// Writes the page to `out`, or into the run's folder, with the CSV beside it.
pub fn write<P: Problem>(
    folder: &Path,
    request: &P::Request,
    out: Option<&Path>,
    with_tensorboard: bool,
) -> Result<Reported, Error> {
    let mut run = StoredRun::<P::Detail>::read(folder, P::direction(request))?;
    let outcome = if run.result.is_some() { store::read_result(folder)? } else { None };
    if outcome.is_some() {
        store::verify_artifact(folder, P::ARTIFACT_FILE, P::verify_artifact)?;
    }
    for trial in &mut run.trials {
        if with_tensorboard {
            tensorboard::write(folder, trial)?;
        }
        // What is shown covers the segments that are under way too.
        if let Some(progress) = trial.running().map(|segment| segment.progress.clone()) {
            trial.absorb(&progress, run.direction);
        }
    }
    let mut description = P::describe(request, &run, outcome.as_ref())?;
    let top = Top::of(&run, &mut description);

    let page = out.map_or(folder.join(PAGE), Path::to_owned);
    let csv = out.map_or(folder.join(CSV), |page| page.with_extension("csv"));
    if page == csv {
        return Err(Error::Input(format!("{} is for the page; end its name with .html", page.display())));
    }
    refuse_to_replace(&page, MARK, "report")?;
    refuse_to_replace(&csv, table::CSV_START, "report")?;
    write_page(&page, render(&run, description, &top)?)?;
    write_file(&csv, |file| table::write_csv(&run.trials, file))?;
    Ok(Reported {
        report: page,
        csv,
        tensorboard: with_tensorboard.then(|| folder.join(tensorboard::FOLDER)),
        finished: run.result.is_some(),
        verdict: top.summary.headline.into(),
    })
}

fn write_file(path: &Path, write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> Result<(), Error> {
    stream_atomically(path, write).map_err(|error| {
        let path = path.display();
        Error::Input(format!("cannot write {path}: {error}; choose another place with `rlsmith report --out`"))
    })
}

/// The name's ending makes it escape every value.
fn fill(section: Section) -> Result<String, Error> {
    minijinja::Environment::new()
        .render_named_str("page.html", section.template, minijinja::value::Serde(section.context))
        .map_err(|error| Error::Failed(format!("the report's template is broken: {error}")))
}

/// The page up to the chart library, and after it.
fn render<D: Detail>(run: &StoredRun<D>, description: Description, top: &Top) -> Result<(String, String), Error> {
    let mattered = charts::what_mattered(run);
    let charts = charts::all(run, &mattered, description.baseline, description.charts);
    let settings: Vec<_> = description.settings.iter().map(|(name, value)| (name, plain(value))).collect();
    let own = |section: Option<Section>| section.map_or(Ok(String::new()), fill);
    let context = json!({
        "verdict": top,
        "after_verdict": own(description.after_verdict)?,
        "curves_note": description.curves_note,
        "after_curves": own(description.after_curves)?,
        "algorithms": table::algorithms(run),
        "mattered": mattered,
        "failures": table::failures(run),
        "retrain": run.result.as_ref().and_then(|result| result.retrain.as_ref()),
        "settings": settings,
        "at_end": own(description.at_end)?,
    });
    let body = fill(Section { template: include_str!("page.html"), context })?;
    around_library(&description.title, "report", &body, json!({"charts": charts, "table": table::sortable(run)}))
}

fn around_library(name: &str, kind: &str, body: &str, data: Value) -> Result<(String, String), Error> {
    let context = json!({"name": name, "kind": kind, "body": body, "version": env!("CARGO_PKG_VERSION")});
    let page = fill(Section { template: include_str!("frame.html"), context })?;
    // Within a script element, only `<` can start anything else than JSON.
    let data = data.to_string().replace('<', "\\u003c");
    let before = format!(
        "<!doctype html>\n{MARK}\n{page}\n<style>\n{}</style>\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n<script>",
        include_str!("page.css")
    );
    Ok((before, format!("</script>\n<script>\n{}</script>\n", include_str!("page.js"))))
}

/// A page that is no run's report. It is made before the work that it shows, so that a bad path is refused at once.
pub struct Page(PathBuf);

impl Page {
    pub fn at(path: PathBuf) -> Result<Self, Error> {
        if !std::path::absolute(&path).is_ok_and(|path| path.parent().is_some_and(Path::is_dir)) {
            return Err(Error::Input(format!(
                "cannot write {}; choose a file in a folder that exists",
                path.display()
            )));
        }
        refuse_to_replace(&path, MARK, "page")?;
        Ok(Self(path))
    }

    /// `charts` has each by the id of the element that it is drawn in.
    pub fn write(self, name: &str, kind: &str, body: Section, charts: Map<String, Value>) -> Result<PathBuf, Error> {
        write_page(&self.0, around_library(name, kind, &fill(body)?, json!({"charts": charts}))?)?;
        Ok(self.0)
    }
}

fn write_page(path: &Path, (before, after): (String, String)) -> Result<(), Error> {
    write_file(path, |file| [&before, PLOTLY, &after].iter().try_for_each(|part| file.write_all(part.as_bytes())))
}
