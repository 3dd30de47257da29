"""`fit` and `resume`."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rlsmith import _language, _native
from rlsmith._arguments import Count, Duration, Ranges, count, mapping, natural, plant, secs, table, to_json
from rlsmith._bridge.handover import add_baseline, hand_over
from rlsmith._bridge.host import Given, Host
from rlsmith._result import Result, result_from
from rlsmith._tune import study_from


def fit(
    env: Any = None,
    budget: Duration | None = None,
    *,
    baseline: Any = None,
    limits: str | Sequence[str] | None = None,
    logs: str | os.PathLike[str] | None = None,
    vary: Ranges | None = None,
    env_steps: Count | None = None,
    trials: Count | None = None,
    trial_steps: Count | None = None,
    target: float | None = None,
    algo: str | Sequence[str] | None = None,
    strategy: str = "race",
    population: int | None = None,
    settings: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    from_run: str | os.PathLike[str] | None = None,
    no_tune: bool = False,
    curriculum: str | None = None,
    reward: str | None = None,
    design_reward: str | None = None,
    llm_url: str | None = None,
    llm_model: str | None = None,
    llm_timeout: Duration | None = None,
    llm_tokens: Count | None = None,
    feedback: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    validation_args: Mapping[str, Any] | None = None,
    test_args: Mapping[str, Any] | None = None,
    metric: str | None = None,
    max_envs: int | None = None,
    max_episode_steps: Count | None = None,
    step_timeout: Duration | None = None,
    no_native: bool = False,
    jobs: int | None = None,
    cluster: Any = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    tensorboard: bool = False,
    about: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> "Result | Any":
    """Searches for the best policy or model within the limits, and tests it on unseen seeds or rows.

    The first limit reached ends the run; with none, the budget is five minutes. For a language task it returns a
    `LanguageResult`, and for logs without a simulator a `LogsResult`.

    Args:
        env: A Gymnasium id, a task file, `"file.py:Name"`, a class, a factory, or an instance that can be copied or
            has a spec. Or a `LanguageTask`, or its file.
        budget: Wall time for everything, as seconds or as text such as `"5m"`.
        baseline: Your controller, to compare with and learn from: a run, `"file.py:name"`, a function from
            observation to action, or a class or object with `act` or `predict`, and perhaps `reset`.
        limits: Bounds on means over episodes, such as `"sum(info.cost) <= 25"`.
        logs: A `.npz`, CSV or Parquet file, or a Minari folder. With no `env`, the policy is learned from it alone.
        vary: Ranges of the constructor's arguments to train and test across, such as `{"mass": (0.5, 2)}`.
        env_steps: Steps of the environment in all, evaluation included, such as `"200k"`.
        trials: The number of trials.
        trial_steps: Trains every trial for this many steps, in place of lengths that follow the learning curves.
        target: Stops once a policy validates at this score.
        algo: The algorithms to choose from. By default, all that suit the spaces.
        strategy: `"race"`, `"random"`, `"pbt"` or `"searl"`.
        population: The number of members for the last two; by default 8.
        settings: Settings to fix, such as `{"gamma": 0.98}`.
        space: Search ranges in place of the usual ones, such as `{"gamma": {"low": 0.9, "high": 0.99}}`, or a file.
        from_run: An earlier run, whose best settings are tried first.
        no_tune: Leaves every setting at its default or fixed value.
        curriculum: `"none"`, `"learnability"` or `"replay"`, over a task file's variations. By default it is searched.
        reward: A formula to train on. Each `tune(low, high)` in it is searched. The score stays the environment's.
        design_reward: `"search"` or `"llm"`, to design the training reward too.
        llm_url: An OpenAI-compatible server. Its key is read from RLSMITH_LLM_KEY or OPENAI_API_KEY.
        llm_model: The model that designs rewards, rewrites prompts or writes rows: what the server calls it, or without
            a server a hub id or a folder.
        llm_timeout: How long to wait for each reply; by default two minutes.
        llm_tokens: The most tokens that the run's requests and replies may add up to.
        feedback: Your own words for the language model.
        env_args: Arguments for the environment's constructor.
        validation_args: Arguments that differ in validation and test, such as held-out data.
        test_args: Arguments that differ in the test alone.
        metric: Scores episodes by an entry's last value, as `"info.KEY"`, or by an aggregate like `"-sum(info.cost)"`.
        max_envs: The most instances alive at once, over all workers.
        max_episode_steps: Cuts episodes off at this length.
        step_timeout: Restarts a worker whose step or reset takes longer. The default is a minute.
        no_native: Uses Gymnasium's own classic-control task, not the built-in port.
        jobs: Workers; by default one on each core. 0 runs the environment in this process, for breakpoints.
        cluster: A Dask client, or its scheduler's address, to run trials on.
        seed: The seed that all others follow from.
        out: The run's folder, which must be new or empty. By default, a new one under `runs/`.
        tensorboard: Writes TensorBoard logs into the run's folder as it goes.
        about: The owner's own fields for the Reward Report, such as `{"owner": "Controls team"}`, or a file.
        progress: Whether to show progress and warnings on standard error.

    Raises:
        InputError: An argument cannot be used.
        EnvError: The environment could not be built, or failed every time.
    """
    spending = {"secs": secs("budget", budget), "trials": count("trials", trials), "target": target}
    names = algo.split(",") if isinstance(algo, str) else algo or ()
    search: dict[str, Any] = {"limits": spending, "trial_steps": count("trial_steps", trial_steps), "no_tune": no_tune}
    request: dict[str, Any] = {"seed": natural("seed", seed), "jobs": natural("jobs", jobs)}
    request["extras"] = {"tensorboard": bool(tensorboard), "about": table("about", about)}
    model: dict[str, Any] = {
        "url": llm_url or "",
        "model": llm_model or "",
        "timeout_secs": secs("llm_timeout", llm_timeout),
        "tokens": count("llm_tokens", llm_tokens),
    }
    if task := _language.hand_over(env):
        _language.refuse_given(
            baseline=baseline,
            limits=limits,
            logs=logs,
            vary=vary,
            env_steps=env_steps,
            strategy=strategy != "race",
            population=population,
            space=space,
            from_run=from_run,
            reward=reward,
            design_reward=design_reward,
            feedback=feedback,
            env_args=env_args,
            validation_args=validation_args,
            test_args=test_args,
            metric=metric,
            max_envs=max_envs,
            max_episode_steps=max_episode_steps,
            no_native=no_native,
            about=about,
        )
        search |= {"methods": [_native.parse_method(name) for name in names], "settings": mapping("settings", settings)}
        search["settings"] |= {"curriculum": curriculum} if curriculum else {}
        timeout = {"timeout_secs": secs("step_timeout", step_timeout)}
        request["language"] = {"task": task.spec | timeout | {"llm": model}, "goal": {"fit": search}}
        return _language.result_from(_native.start(to_json(request), out, Host(task.given, cluster), progress), env)

    layers = mapping("env_args", env_args), mapping("validation_args", validation_args), mapping("test_args", test_args)
    spec, given = hand_over(env, layers)
    given = add_baseline(spec, given, baseline)
    spec |= plant(limits, logs, vary) | {
        "no_native": no_native,
        "metric": metric,
        "max_envs": count("max_envs", max_envs),
        "max_episode_steps": count("max_episode_steps", max_episode_steps),
        "step_timeout_secs": secs("step_timeout", step_timeout),
    }
    model["feedback"] = [feedback] if feedback else []
    own_flags = {"reward": reward, "curriculum": curriculum}
    spending["env_steps"] = count("env_steps", env_steps)
    search |= {
        "design": json.loads(_native.design(design_reward, to_json(model))),
        "algorithms": [_native.parse_algorithm(name) for name in names if not _native.offline_method(name)],
        "offline_methods": [method for name in names if (method := _native.offline_method(name))],
        "strategy": strategy,
        "population": count("population", population),
        "space": table("space", space),
        "starts": [] if from_run is None else json.loads(_native.best_configs(from_run)),
        "settings": mapping("settings", settings) | {name: own for name, own in own_flags.items() if own is not None},
    }
    request |= {"env": spec, "goal": {"fit": search}}
    return result_from(_native.start(to_json(request), out, Host(given, cluster), progress))


def resume(
    run: str | os.PathLike[str],
    budget: Duration | None = None,
    *,
    env: Any = None,
    baseline: Any = None,
    force: bool = False,
    feedback: str | None = None,
    llm_tokens: Count | None = None,
    jobs: int | None = None,
    cluster: Any = None,
    progress: bool = True,
) -> "Result | Any":
    """Goes on with an interrupted run, or extends a finished one. It returns what began the run would have.

    Args:
        run: The run's folder.
        budget: Time for the run from now on. By default, what was left of its limits.
        env: The environment, tuned function or `LanguageTask` again, if the run was given an object, which is never
            stored.
        baseline: The baseline again, if that was an object.
        force: Goes on even though the environment's file has changed.
        feedback: More words for the language model that designs the reward.
        llm_tokens: A new cap on the whole run's tokens.
        jobs: Workers; by default as before.
        cluster: A Dask client or address to go on with. The earlier one is not stored.
        progress: Whether to show progress and warnings on standard error.
    """
    words = [feedback] if feedback else []
    resumption = {"secs": secs("budget", budget), "jobs": natural("jobs", jobs), "force": force, "feedback": words}
    resumption["llm_tokens"] = count("llm_tokens", llm_tokens)
    task = _language.hand_over(env)
    given = task.given if task else None if env is None else hand_over(env, None)[1]
    if baseline is not None and not task:
        given = add_baseline({}, given or Given(None, None), baseline)
    concluded = _native.resume(run, to_json(resumption), Host(given, cluster), progress)
    if "methods" in json.loads(concluded):
        return _language.result_from(concluded, env)
    return study_from(concluded) if "study" in json.loads(concluded) else result_from(concluded)
