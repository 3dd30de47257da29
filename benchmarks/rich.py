"""Runs `fit`, with no settings given, on tasks with pixels, hidden state, goals and several agents."""

import argparse
import statistics
import sys
import tempfile

import numpy as np
import rich_tasks
import rlsmith
from common import print_table

# Each with its budget in seconds.
TASKS = {
    "popgym:popgym-RepeatFirstEasy-v0": 300,
    "rich_tasks:blind_cart_pole": 60,
    "rich_tasks:breakout": 600,
    "rich_tasks:pendulum_frames": 600,
    "rich_tasks:pendulum_rendered": 600,
    "rich_tasks:fetch_reach": 120,
    "mpe2.simple_spread_v4:parallel_env": 600,
    "pettingzoo.classic.tictactoe_v3:env": 120,
}
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def lost_lines(policy: rlsmith.Policy, seat: int, boards: tuple[tuple[int, ...], ...] = ((-1,) * 9,)) -> int:
    """How many lines of tic-tac-toe beat the policy in this seat, going on from the last of `boards`."""
    board, mover = boards[-1], (len(boards) - 1) % 2
    if any(all(board[cell] == 1 - mover for cell in line) for line in LINES):
        return int(mover == seat)
    moves = [cell for cell in range(9) if board[cell] < 0]
    if mover == seat and moves:
        # It is shown the whole game again, since it may remember.
        policy.reset()
        for earlier in map(np.array, boards[seat::2]):
            marks = np.stack([earlier == seat, earlier == 1 - seat], axis=-1).reshape(3, 3, 2)
            moves = [int(policy.act({"observation": marks, "action_mask": earlier < 0}, agent=policy.agents[seat]))]
    return sum(lost_lines(policy, seat, (*boards, (*board[:cell], mover, *board[cell + 1 :]))) for cell in moves)


def successes(policy: rlsmith.Policy, episodes: int = 100) -> float:
    """The share of episodes of FetchReach that end at the goal."""
    env, reached = rich_tasks.fetch_reach(), 0.0
    for seed in range(episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        policy.reset()
        while not is_over:
            observation, _, _, is_over, info = env.step(policy.act(observation))
        reached += float(info["is_success"])
    return reached / episodes


def measure(task: str, secs: float, seed: int, jobs: int | None) -> tuple[float, str]:
    with tempfile.TemporaryDirectory() as folder:
        result = rlsmith.fit(task, budget=secs, seed=seed, jobs=jobs, out=folder, progress=False)
    chosen = {"image_encoder": "flat", "memory": 0, "hindsight": 0, "frame_stack": 1, "central_critic": False}
    words = [f"{name}={result.config[name]}" for name, off in chosen.items() if result.config.get(name, off) != off]
    if "tictactoe" in task:
        words.append(f"lost lines: {sum(lost_lines(result.policy, seat) for seat in range(2))}")
    if "fetch" in task:
        words.append(f"successes: {successes(result.policy):.0%}")
    print(task, seed, f"{result.test.mean:.4g}", result.algorithm, *words, file=sys.stderr, flush=True)
    return result.test.mean, " ".join([result.algorithm, *words])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="parts of their names; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--share", type=float, default=1.0, help="of each task's budget")
    args = parser.parse_args()
    rows = []
    for task, secs in TASKS.items():
        if any(part in task for part in args.tasks or [""]):
            scores, winners = zip(
                *(measure(task, args.share * secs, seed, args.jobs) for seed in args.seeds), strict=True
            )
            listed = ", ".join(f"{score:.4g}" for score in scores)
            rows.append(
                [task, f"{args.share * secs:g}", listed, f"{statistics.median(scores):.4g}", "; ".join(winners)]
            )
    print_table(["Task", "Seconds", "Scores", "Median", "Winners"], rows)


if __name__ == "__main__":
    main()
