use rand::{RngExt, SeedableRng};
use rlsmith_base::{Cause, Failure};
use rlsmith_learn::{Algorithm, Config};
use rlsmith_search::Origin;
use rlsmith_search::statistics::Estimate;

use super::*;
use crate::request::{EnvSpec, Goal, Request, Search};
use crate::store::{Manifest, Store, Tally};
use crate::trial::Trial;
use crate::work::Best;

/// An unfinished run in which only `gae_lambda` decides the score, and whose first trial failed.
fn synthetic_run(folder: &Path) {
    let (env, goal) = (EnvSpec::named("</script><b>"), Goal::Fit(Search::default()));
    let request = Request { env, goal, seed: 0, jobs: None, extras: Default::default() };
    let mut store = Store::create(Some(folder.into()), &Manifest::new(request)).unwrap();
    let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
    let mut trials = Vec::new();
    for id in 0..80 {
        let mut config = Config::new(Algorithm::Ppo);
        for name in ["learning_rate", "gamma", "gae_lambda", "clip_range", "vf_coef"] {
            config.set(name, &rng.random_range(0.01..1.0).into()).unwrap();
        }
        let score = rng.random_range(0.0..0.1) - (config.values()["gae_lambda"].as_f64().unwrap() - 0.6).abs();
        let mut trial = Trial::new(id, config, 0, Origin::Sampled, 1);
        let score = Some(Estimate::of(&[score, score]));
        trial.best = Some(Best { train_steps: 1, score, episode_steps: 1.0, longest_episode: 1, step_secs: 0.0 });
        trials.push(trial);
    }
    (trials[0].best, trials[0].failures) = (None, vec![Failure::new(Cause::Crash, "=1+1,\"</script>\"\n<!--")]);
    store.commit(&trials, Tally::default()).unwrap();
}

#[test]
fn the_one_setting_that_matters_is_named_and_users_text_stays_text() {
    let folder = tempfile::tempdir().unwrap();
    synthetic_run(folder.path());
    let reported = report(folder.path(), &Reporting::default()).unwrap();
    assert!(!reported.finished && reported.verdict == "This run has not finished");
    let page = std::fs::read_to_string(reported.report).unwrap().replace(PLOTLY, "");
    assert!(page.contains("<b>gae_lambda</b> mattered most"));
    assert_eq!((page.matches("</script>").count(), page.matches("<!--").count()), (3, 1));

    let rows: Vec<_> = csv::Reader::from_path(reported.csv).unwrap().into_records().map(Result::unwrap).collect();
    assert_eq!((rows.len(), &rows[0][2], &rows[0][8]), (80, "failed", "'=1+1,\"</script>\"\n<!--"));
    assert!(rows[1][3].parse::<f64>().is_ok());
}

#[test]
fn a_report_replaces_nothing_but_an_earlier_one_and_takes_only_known_fields() {
    let folder = tempfile::tempdir().unwrap();
    synthetic_run(folder.path());
    let to =
        |name: &str| report(folder.path(), &Reporting { out: Some(folder.path().join(name)), ..Reporting::default() });
    assert!(to("own.html").is_ok() && to("own.html").is_ok());
    assert!(to("run.json").err().unwrap().to_string().contains("not an earlier report"));
    let about = Map::from_iter([("ownr".into(), "Night shift".into())]);
    let error = report(folder.path(), &Reporting { about, ..Reporting::default() }).err().unwrap();
    assert!(error.to_string().contains("did you mean `owner`"));
}
