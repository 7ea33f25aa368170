"""The order of versions, the choice of two sides and the sentence on them, without a database."""

import math
import random
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thinkmeter_analysis.policies.comparison import ALL_IN_COST, sample_of
from thinkmeter_analysis.policies.conclusion import Contender, conclude
from thinkmeter_analysis.policies.sides import Choice, Side, pair_of_levels, pair_of_versions
from thinkmeter_analysis.policies.versions import in_order
from thinkmeter_analysis.replay.report import summarise
from thinkmeter_analysis.replay.run import Trial
from thinkmeter_schema.errors import Invalid, NotFound


@pytest.mark.parametrize(
    "versions",
    [
        ["", "9", "10", "100"],
        ["v1.2", "1.9", "V1.10", "v1.10.1", "v2"],
        ["2.0-rc2", "2.0-rc10", "2.0", "2.0-hotfix", "2.1a", "2.1b"],
        ["2026-09-30", "2026-10-1", "2026-10-02", "2026-10-02T09:30", "2027-01-01"],
        ["prompt-9", "prompt-10"],
        ["prompt9", "prompt10"],
        ["draft9", "draft10"],
        ["r9", "r10"],
        ["20261001", "20261001a", "20261002"],
        ["1.9+812345a", "1.10+204817f"],
    ],
)
def test_numbered_versions_go_by_their_numbers(versions):
    assert in_order(versions[::-1]) == versions


@pytest.mark.parametrize(
    "versions",
    [
        ["green", "blue"],
        ["f3a91c2", "9b1d0e4", "3c77aa1", "a123456"],
        ["812345a", "204817f"],
        ["9120345", "c0ffee1", "3481920"],
        ["git-812345a-dirty", "git-204817f"],
        ["30.11.2026", "01.12.2026"],
        ["Oct 26", "Nov 26"],
    ],
)
def test_other_names_go_by_first_use(versions):
    assert in_order(versions) == versions
    assert in_order(versions[::-1]) == versions[::-1]


def test_a_name_among_numbers_keeps_its_place():
    assert in_order(["2", "hotfix", "1", "3"]) == ["1", "hotfix", "2", "3"]


@given(st.lists(st.text("v019.-rcé ", max_size=6), unique=True))
def test_ordering_keeps_every_version(versions):
    assert sorted(in_order(versions)) == sorted(versions)


VERSIONS = {Side("a", "1"): 50, Side("a", "2"): 50, Side("a", "3"): 1, Side("b", "1"): 900, Side("c", "1"): 9}
VERSIONS |= {Side("c", ""): 9}


def chosen_versions(tasks=VERSIONS, **choice):
    pair = pair_of_versions(tasks, Choice(**choice), "t", lambda name: sorted(s for s in tasks if s.policy == name))
    return " ".join("".join(side) for side in pair if side)


def test_the_two_versions():
    assert chosen_versions() == "a2 a3"
    assert chosen_versions(second="2") == chosen_versions(second="1") == chosen_versions(first="1") == "a1 a2"
    assert chosen_versions(first="3") == "a2 a3"
    assert chosen_versions(first="3", second="1") == "a3 a1"
    assert chosen_versions(second="(none)") == chosen_versions(second_policy="c") == "c c1"
    assert chosen_versions(first="1", second="1", first_policy="a", second_policy="b") == "a1 b1"
    assert chosen_versions(first_policy="b", second_policy="a") == "b1 a3"
    assert chosen_versions({Side("a", "1"): 5}) == "a1"
    assert chosen_versions({Side("a", "1"): 5, Side("b", "1"): 9}) == "b1 a1"
    with pytest.raises(Invalid, match="Both sides are version 2 of a"):
        chosen_versions(first="2", second="2")
    with pytest.raises(
        NotFound, match=r"no tasks with version '7' in this range\. It has version 1 of b, version 1 of a"
    ):
        chosen_versions(second="7")


def test_the_two_levels():
    def chosen(tasks, **choice):
        pair = pair_of_levels({Side(None, name): count for name, count in tasks.items()}, Choice(**choice), "t")
        return [side.name for side in pair if side]

    tasks = {"": 999, "low": 50, "medium": 2, "high": 60}
    assert chosen(tasks) == chosen(tasks, second="low") == chosen(tasks, first="high") == ["low", "high"]
    assert chosen(tasks, second="medium") == ["medium", "high"]
    assert chosen({"": 9, "low": 5}) == ["low"]
    with pytest.raises(Invalid, match="Both sides are level low"):
        chosen(tasks, first="low", second="low")


def sample(tasks, review_usd=0, /, **more):
    """Each task is its cost in dollars, whether it succeeded, whether it was reviewed, and its score."""
    scores = [score for *_, score in tasks if score is not None]
    reviewed = sum(is_reviewed for _, _, is_reviewed, _ in tasks)
    sums = dict.fromkeys(("tasks", "finished", "finished_priced", "task_calls"), len(tasks)) | {
        "successes": sum(won for _, won, *_ in tasks),
        "finished_cost": sum(usd for usd, *_ in tasks) * 1e12,
        "cost_squares": sum(usd**2 for usd, *_ in tasks) * 1e18,
        "success_cost": sum(usd for usd, won, *_ in tasks if won) * 1e12,
        "reviewed": reviewed,
        "review_cost": reviewed * review_usd * 1e12,
        "scored": len(scores),
        "score_sum": sum(scores) * 1e6,
        "score_squares": sum(score**2 for score in scores) * 1e12,
    }
    return sample_of(Counter(sums | more), {}, review_usd)


def steady(size, successes, usd, reviews=0, review_usd=0, **more):
    return sample([(usd, n < successes, n >= size - reviews, None) for n in range(size)], review_usd, **more)


def scored(scores, size, usd=1):
    return sample([(usd, True, False, scores[n] if n < len(scores) else None) for n in range(size)])


def concluded(first, second, has_review_cost=False):
    return conclude("t", Contender("A", first), Contender("B", second), has_review_cost=has_review_cost)


@pytest.mark.parametrize(
    ("first", "second", "verdict", "sentence"),
    [
        (
            *(steady(400, 360, 0.9), steady(400, 320, 0.9), "worse"),
            "B is worse than A: its success rate is lower (80.0% against 90.0%) and its cost per successful task is "
            "higher ($1.12 against $1.00).",
        ),
        (
            *(steady(400, 320, 0.8), steady(400, 360, 1.8), "mixed"),
            "B is a trade-off against A: its success rate is higher (90.0% against 80.0%), but its cost per "
            "successful task is higher ($2.00 against $1.00).",
        ),
        (
            *(steady(300, 270, 1.8), steady(300, 270, 0.9, tasks=307), "better"),
            "B is better than A: its cost per successful task is lower ($1.00 against $2.00), with no clear difference "
            "in success rate (90.0% against 90.0%); this leaves out 7 tasks of B with no outcome yet.",
        ),
        (
            *(steady(50, 45, 1.8), steady(50, 40, 0.8), "too few to tell"),
            "B is cheaper than A, but the tasks are too few to tell whether it succeeds as often: its cost per "
            "successful task is lower ($1.00 against $2.00), with no clear difference in success rate (80.0% against "
            "90.0%).",
        ),
        (
            *(steady(40, 37, 0.925), steady(40, 38, 1.9), "too few to tell"),
            "B costs more than A, but the tasks are too few to tell whether it succeeds more often: its cost per "
            "successful task is higher ($2.00 against $1.00), with no clear difference in success rate (95.0% against "
            "92.5%).",
        ),
        (
            *(scored([0.6, 0.7] * 200, 5000), scored([0.89, 0.9, 0.91], 5000), "no real difference"),
            "there is no real difference between B and A: they are alike in success rate (100.0% against 100.0%) and "
            "cost per successful task ($1.00 against $1.00); this leaves out mean score (0.90 against 0.65), as they "
            "have 3 and 400 scored tasks, and each needs at least 30.",
        ),
        (
            *(scored([0.1, 0.9] * 20, 400, 2), scored([0.1, 0.9] * 20, 400), "too few to tell"),
            "B is cheaper than A, but the tasks are too few to tell whether it scores as high: its cost per successful "
            "task is lower ($1.00 against $2.00), with no clear difference in mean score (0.50 against 0.50).",
        ),
        (
            *(steady(100, 90, 1.8), steady(100, 90, 0.9, reviews=40), "mixed"),
            "B is a trade-off against A: its cost per successful task is lower ($1.00 against $2.00), but its "
            "review rate is higher (40.0% against 0.0%); reviews are in no cost until you set review_cost_usd.",
        ),
        (
            *(steady(5000, 4500, 0.9), steady(5000, 4500, 0.9), "no real difference"),
            "there is no real difference between B and A: they are alike in success rate (90.0% against 90.0%) and "
            "cost per successful task ($1.00 against $1.00).",
        ),
        (
            *(steady(100, 90, 1.8), steady(100, 90, 0.9, unpriced=1), "not known"),
            "we cannot tell B from A: there is no clear difference in success rate (90.0% against 90.0%); the full "
            "cost of B is not known, as it has 1 unpriced call.",
        ),
        (
            *(steady(300, 270, 0.9), steady(300, 270, 1.8, unknown_usage=30), "worse"),
            "B is worse than A: its cost per successful task is higher (at least $2.00 against $1.00), with no clear "
            "difference in success rate (90.0% against 90.0%); the full cost of B is not known, as it has 30 calls "
            "with unknown or partial usage.",
        ),
        (
            *(steady(100, 90, 1), steady(100, 0, 1), "worse"),
            "B is worse than A: its success rate is lower (0.0% against 90.0%).",
        ),
        (
            *(steady(100, 0, 1), steady(29, 29, 1), "too few to tell"),
            "the tasks are too few to tell B from A: they have 29 and 100 finished tasks, and each needs at least 30.",
        ),
    ],
)
def test_the_sentence(first, second, verdict, sentence):
    assert concluded(first, second)[:2] == (verdict, f"For t, {sentence}")


@pytest.mark.parametrize(
    ("size", "successes", "cheaper_successes", "is_settled"),
    [(40, 38, 37, False), (400, 380, 368, False), (40, 36, 36, False), (60, 54, 54, True), (100, 88, 93, True)],
)
def test_cost_settles_it_only_if_a_loss_that_matters_is_ruled_out(size, successes, cheaper_successes, is_settled):
    costly, cheap = steady(size, successes, 2), steady(size, cheaper_successes, 1)
    verdicts = [concluded(costly, cheap).verdict, concluded(cheap, costly).verdict]
    assert verdicts == (["better", "worse"] if is_settled else ["too few to tell"] * 2)


def test_a_free_model_is_cheaper_but_unrecorded_calls_are_not():
    assert concluded(steady(300, 270, 1), steady(300, 270, 0, task_calls=0)).verdict == "too few to tell"
    assert concluded(steady(300, 270, 1), steady(300, 270, 0)).verdict == "better"


def drawn(draw, size, success, review_if_won, review_if_lost, skew, has_scores):
    tasks = []
    for _ in range(size):
        won = draw.random() < success
        is_reviewed = draw.random() < (review_if_won if won else review_if_lost)
        tasks.append((draw.lognormvariate(0, skew), won, is_reviewed, draw.random() if has_scores else None))
    return tasks


TRAFFIC = [(0.8, 0.02, 0.7, 0.7, True), (0.97, 0.03, 0.03, 0.1, False), (0.6, 0.3, 0.3, 1.5, True)]


@pytest.mark.parametrize("review_usd", [0, 50])
@pytest.mark.parametrize("traffic", TRAFFIC)
def test_equal_versions_are_seldom_told_apart(traffic, review_usd):
    draw, verdicts = random.Random(1), Counter()
    for _ in range(400):
        sides = (sample(drawn(draw, size, *traffic), review_usd) for size in (40, 120))
        verdicts[concluded(*sides, has_review_cost=review_usd > 0).verdict] += 1
    assert verdicts["better"] + verdicts["worse"] + verdicts["mixed"] <= 0.06 * 400


@pytest.mark.parametrize("review_usd", [2, 50])
@pytest.mark.parametrize("traffic", TRAFFIC[:2])
def test_the_all_in_interval_holds_the_true_cost(traffic, review_usd):
    success, review_if_won, review_if_lost, skew, _ = traffic
    truth = (math.exp(skew**2 / 2) + review_usd * (success * review_if_won + (1 - success) * review_if_lost)) / success
    draw = random.Random(2)
    found = [sample(drawn(draw, 80, *traffic), review_usd).estimates[ALL_IN_COST] for _ in range(400)]
    assert 0.94 <= sum(one.low <= truth <= one.high for one in found) / 400 < 1


def test_a_replay_compares_each_level_with_the_next_higher_one():
    trials = [
        Trial("s", str(case), level, Decimal(usd), score=float(case < right))
        for level, usd, right in (("high", "0.05", 18), ("low", "0.02", 8))
        for case in range(20)
    ]
    cases = [str(case) for case in range(20)]
    (step,) = summarise(trials, cases, ["low", "high"])[1]
    assert (step.step, step.verdict) == ("low to high", "better")
    assert step.sentence == (
        "Level high scores better than level low: over 20 cases the mean score changes by +0.5, and a case costs "
        "$0.03 more."
    )
    trials[0].is_cost_known = False
    (step,) = summarise(trials, cases, ["low", "high"])[1]
    assert step.sentence.endswith("+0.5, and the change in cost is not known, as 1 case had a call with no usage.")
    assert step.gain_per_usd is None
