//! A request that names logs and no simulator is another kind of problem, which takes few of a simulator's options.

use rlsmith_base::{Error, Role};
use rlsmith_control::{self as control, Strategy};
use rlsmith_offline as offline;

pub(crate) fn request(control::Request { env, goal, .. }: control::Request) -> Result<offline::Request, Error> {
    let Some(mut logs) = env.logs.clone() else {
        return Err(Error::Input("nothing is named to learn from; give an environment, a task file or --logs".into()));
    };
    let control::Goal::Fit(search) = goal else {
        let message = "without a simulator, one configuration is trained by `rlsmith fit` with --algo, --no-tune and \
            --trials 1; use that";
        return Err(Error::Input(message.into()));
    };
    let options = [
        ("a baseline", env.baseline.is_some()),
        ("a limit", !env.limits.is_empty()),
        ("varying an argument", env.task.has_variations()),
        ("an environment's argument", !env.args_for(Role::Test).is_empty()),
        ("a metric", env.metric.is_some()),
        ("--max-episode-steps", env.max_episode_steps.is_some()),
        ("--env-steps", search.limits.env_steps.is_some()),
        ("--strategy", search.strategy != Strategy::Race || search.population.is_some()),
        ("--space", !search.space.is_empty()),
        ("--from", !search.starts.is_empty()),
        ("--design-reward", search.design.is_some()),
        ("any algorithm but bc, iql and td3bc", !search.algorithms.is_empty()),
    ];
    if let Some((option, _)) = options.iter().find(|(_, is_given)| *is_given) {
        return Err(Error::Input(format!("{option} needs a simulator; name one, or leave that out")));
    }
    let mut settings = search.settings;
    if let Some(formula) = settings.shift_remove("reward") {
        logs.columns.reward = Some(rlsmith_base::text::plain(&formula));
    }
    Ok(offline::Request {
        name: if env.task.file.is_empty() {
            logs.file.file_name().unwrap_or_default().to_string_lossy().into()
        } else {
            env.task.file
        },
        logs,
        limits: search.limits,
        trial_steps: search.trial_steps,
        methods: search.offline_methods,
        settings,
        no_tune: search.no_tune,
    })
}
