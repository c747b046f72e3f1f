"""Recommending, from a table to a table."""

import dataclasses
import functools
import io
import itertools
import json
import math

import numpy as np
import pandas as pd
import pytest
import torch

import gnnkit as gk
from gnnkit import cli
from gnnkit.datasets import read_links
from gnnkit.jobs import _links, _recommender
from gnnkit.training import LINK_KINDS, Exam, LinkGraph, _ranking

QUICK = {"task": "link", "epochs": 4, "hidden": 16, "verbose": False}


def ratings(users=60, kind="bipartite"):
    """Number n links to 8 of the 20 destinations with the same n % 4, at random times."""
    random = np.random.default_rng(0)
    rows = [(n, 4 * m + n % 4) for n in range(users) for m in random.choice(20, 8, replace=False)]
    names, letters = (("user", "item"), "ui") if kind == "bipartite" else (("source", "target"), "pp")
    table = pd.DataFrame([(f"{letters[0]}{a}", f"{letters[1]}{b}") for a, b in rows if a != b], columns=names)
    return table.assign(timestamp=1_600_000_000 + 3600 * random.permutation(len(table)))


def train(table, kind=None, **options):
    return gk.train(edges=table, **QUICK | options, directed=kind == "directed" or None)


def predict(model, table, **options):
    return gk.predict(model, edges=table, verbose=False, **options)


def weights(trained):
    return trained.fitted.model.embedding.weight


def group(ids):
    return ids.str[1:].astype(int) % 4


def parts_of(table, **options):
    found, split = read_links([table], 0, **options)
    pairs = [(found.ids[0][a], found.ids[1][b]) for a, b in found.links.T]
    return dict(zip(pairs, split.parts.tolist(), strict=True)), split.how


@pytest.fixture(scope="module")
def trained():
    return train(ratings(), epochs=20)


def slow_scores(scores, known, wanted, k):
    """Of one source, averaged over every order in which its tied candidates could stand."""
    candidates, totals = [n for n in range(len(scores)) if n not in known], []
    for shuffled in itertools.permutations(candidates):
        hits = [n in wanted for n in sorted(shuffled, key=lambda n: -scores[n])]
        gain = sum(hit / math.log2(place + 2) for place, hit in enumerate(hits[:k]))
        ideal = sum(1 / math.log2(place + 2) for place in range(min(k, len(wanted))))
        ordered = [first for first, second in itertools.combinations(hits, 2) if first != second]
        totals.append([sum(hits[:k]) / len(wanted), gain / ideal, np.mean(ordered or 0.5)])
    return np.mean(totals, 0)


@pytest.mark.parametrize("kind", LINK_KINDS)
@pytest.mark.parametrize("k", [1, 3, 20])
def test_metrics_match_a_slow_oracle(kind, k, monkeypatch):
    monkeypatch.setattr(_ranking, "_BLOCK_SCORES", 15)
    torch.manual_seed(k)
    every = torch.combinations(torch.arange(7)).T[:, torch.randperm(21)]
    every[:, ::2] = every[:, ::2] if kind == "undirected" else every[:, ::2].flip(0)
    known, held, scores = every[:, :8], every[:, 8:15], torch.randint(3, (7, 7)).float()

    def of(links, source):
        pairs = links.T.tolist() + links.flip(0).T.tolist() * (kind == "undirected")
        return {b for a, b in pairs if a == source}

    rows = [
        slow_scores(
            scores[n].tolist(), of(known, n) | (set() if kind == "bipartite" else {n}), of(held, n), k
        )
        for n in range(7)
        if of(held, n)
    ]
    exam = Exam(LinkGraph(known, (7, 7), kind), held, 100, 0)
    found = exam.scores(lambda sources: scores[sources], [f"recall@{k}", f"ndcg@{k}", "auc"])
    assert list(found.values()) == pytest.approx(np.mean(rows, 0).tolist())


def test_baselines_count_links_and_common_neighbours():
    known = LinkGraph(torch.tensor([[0, 0, 1, 2, 3], [1, 2, 3, 3, 4]]), (5, 5), "undirected")
    assert known.by_popularity()(torch.tensor([0])).tolist() == [[2, 2, 2, 3, 1]]
    assert known.by_common_neighbours()(torch.tensor([0, 4])).floor().tolist() == [
        [2, 0, 0, 2, 0],
        [0, 1, 1, 0, 1],
    ]


@pytest.mark.parametrize("kind", LINK_KINDS)
def test_it_learns_and_lists_only_new_links(kind, monkeypatch):
    monkeypatch.setattr(_ranking, "_BLOCK_SCORES", 1000)
    table = ratings(80, kind)
    report = (model := train(table, kind, epochs=20)).report
    assert report["metric"] == "recall@20" and report["test"] > max(0.8, 2 * report["baseline"]["test"])
    assert [b["model"] for b in report["other_baselines"]] == ["common-neighbours"] * (kind != "bipartite")
    top = predict(model, table, top=3)
    assert list(top) == ["source", "rank", "destination", "score"] and top["rank"].tolist() == [1, 2, 3] * 80
    assert (group(top.source) == group(top.destination)).mean() > 0.9
    assert (top.score.to_numpy().reshape(80, 3)[:, :2] >= top.score.to_numpy().reshape(80, 3)[:, 1:]).all()

    everything, known = predict(model, table, top=1000), {*map(tuple, table.to_numpy()[:, :2])}
    known |= {(b, a) for a, b in known if kind == "undirected"}
    ends = [set(table.iloc[:, n] if kind == "bipartite" else table.to_numpy()[:, :2].flat) for n in (0, 1)]
    free = {(a, b) for a, b in itertools.product(*ends) if a != b} - known
    assert sorted(zip(everything.source, everything.destination, strict=True)) == sorted(free)


@pytest.mark.parametrize("kind", LINK_KINDS)
@pytest.mark.parametrize("part", ["val", "test"])
def test_held_out_rows_do_not_change_what_is_learned(kind, part, monkeypatch):
    """The planted rows bring new ids, which sort first, and make one destination the most popular."""
    fits, fit = [], _links.fit_recommender
    monkeypatch.setattr(_links, "fit_recommender", lambda *args: fits.append(fit(*args)) or fits[-1])
    table = ratings(kind=kind).drop(columns="timestamp")
    table["split"] = np.resize(["train"] * 5 + ["val", "test"], len(table))
    first, old = table.columns[0], table.iloc[0, 1]
    planted = [(f"a{n}", other, part) for n in range(30) for other in (old, f"b{n}")]
    planted += [(source, "0", part) for source in table[first].unique()]
    changed = pd.concat([table, pd.DataFrame(planted, columns=table.columns)], ignore_index=True)
    one, other = (train(rows, kind, epochs=1 if part == "val" else 4).report for rows in (table, changed))
    assert torch.equal(fits[0].model.embedding.weight, fits[2].model.embedding.weight)
    assert (
        fits[0].history == fits[2].history
        and one["baseline"]["validation"] == other["baseline"]["validation"]
    )
    name = "test" if part == "test" else "validation"
    assert other["split"][name]["unseen"] == one["split"][name]["unseen"] + len(planted)
    if part == "test":
        assert one["results"] == other["results"] and one["baseline"] == other["baseline"]


def test_a_pattern_in_the_latest_rows_alone_leaves_the_score_at_chance():
    random, table = np.random.default_rng(1), ratings(120)
    table["item"] = [f"i{n}" for n in random.integers(80, size=len(table))]
    late = pd.DataFrame({"user": [f"u{n}" for n in range(120)] * 2, "timestamp": 1_700_000_000})
    late["item"] = [f"i{n % 40}" for n in range(120)] + [f"i{40 + n % 40}" for n in range(120)]
    report = train(pd.concat([table, late], ignore_index=True), epochs=10, metric="auc").report
    assert report["split"]["test"]["links"] > 200
    assert abs(report["test"] - 0.5) < 0.07 and abs(report["baseline"]["test"] - 0.5) < 0.07


def test_the_split_by_time_keeps_ties_together_and_a_pair_at_its_first_time():
    table = ratings()
    table["timestamp"] -= table.timestamp % 200_000
    again = table.nsmallest(50, "timestamp").assign(timestamp=1_900_000_000)
    parts, how = parts_of(pd.concat([again, table], ignore_index=True))
    assert (parts, how) == parts_of(table) and how == "time"
    times = table.timestamp.groupby([parts[pair] for pair in zip(table.user, table.item, strict=True)])
    assert times.max()[0] < times.min()[1] <= times.max()[1] < times.min()[2]
    assert (times.size() / len(table)).tolist() == pytest.approx([0.7, 0.1, 0.2], abs=0.07)


def test_other_splits():
    table = ratings()
    parts, how = parts_of(table, time_column="none")
    assert how == "random" and np.bincount([*parts.values()]) / len(table) == pytest.approx(
        [0.7, 0.1, 0.2], abs=0.01
    )
    assert parts_of(table.drop(columns="timestamp").assign(watch_time=range(len(table)))) == (parts, how)
    assert parts_of(
        table.rename(columns={"timestamp": "day"}).assign(day=table.timestamp.rank())
    ) == parts_of(table)

    table["split"] = np.resize(["train", "train", "train", "Test", ""], len(table))
    parts, how = parts_of(pd.concat([table, table[:1].assign(split="test")], ignore_index=True))
    found = pd.Series([parts[pair] for pair in zip(table.user, table.item, strict=True)]).groupby(table.split)
    assert how == "column" and found.agg(set).to_dict() == {"train": {0, 1}, "Test": {2}, "": {3}}
    assert (
        parts_of(table, time_column="timestamp")[1] == "time"
        and parts_of(table, split_column="none")[1] == "time"
    )


def test_an_undirected_pair_cannot_be_on_both_sides():
    table = ratings(kind="undirected")
    turned = table.assign(source=table.target, target=table.source, timestamp=table.timestamp + 10**7)
    both = pd.concat([table, turned, table[:3].assign(target=table.source)], ignore_index=True)
    assert parts_of(both) == parts_of(table)


def test_row_order_and_dialect_change_nothing(trained, tmp_path):
    table, path = ratings(), tmp_path / "r.csv"
    other = table.sample(frac=1, random_state=0)[["timestamp", "item", "user"]].rename(columns=str.upper)
    other["TIMESTAMP"] = pd.to_datetime(other.TIMESTAMP, unit="s").dt.strftime("%d.%m.%Y %H:%M")
    other.to_csv(path, sep=";", index=False, encoding="utf-16")
    assert predict(trained, path).equals(predict(trained, table))
    assert torch.equal(weights(train(path)), weights(train(table)))
    table.to_csv(path, sep="\t", index=False, header=False)
    assert predict(trained, path).equals(predict(trained, table)) and parts_of(path) == parts_of(table)


def test_the_saved_model_knows_the_latest_ids():
    table = ratings()
    late = pd.DataFrame({"user": "late", "item": ["i1", "i5", "i9", "fresh"], "timestamp": 1_700_000_000})
    model = train(table := pd.concat([table, late], ignore_index=True), epochs=10)
    assert "late" in model.fitted.encoder["source_ids"] and "fresh" in model.fitted.encoder["destination_ids"]
    assert model.report["split"]["test"]["unseen"] >= 4
    assert (group(predict(model, table, top=5).query("source == 'late'").destination) == 1).all()


def test_new_ids_are_folded_in(trained):
    table = ratings().drop(columns="timestamp")
    new = (
        [("ann", f"i{n}") for n in (2, 6, 10)]
        + [(f"u{n}", "i103") for n in range(3, 40, 4)]
        + [("bo", "i200")]
    )
    table = pd.concat([pd.DataFrame(new, columns=table.columns), table], ignore_index=True)
    top = predict(trained, table, top=10)
    assert (group(top.query("source == 'ann'").destination) == 2).all()
    fans = top.query("destination == 'i103' and source not in ('ann', 'bo')").source
    assert len(fans) >= 3 and (group(fans) == 3).all()
    counts = table.item.value_counts()
    assert counts[top.query("source == 'bo'").destination].tolist() == counts[:10].tolist()


def test_pairs_keep_their_order_and_the_scores_of_the_lists(trained):
    top = predict(trained, ratings())
    assert len(top) == 60 * 20
    asked = top.sample(50, replace=True, random_state=0).reset_index(drop=True)
    pairs = pd.DataFrame({"item": asked.destination, "label": [0, 1] * 25, "user": asked.source})
    scored = predict(trained, ratings(), pairs=pairs)
    pd.testing.assert_frame_equal(scored, asked.drop(columns="rank"), atol=1e-4)


def test_the_commands(tmp_path, monkeypatch, capsys):
    def run(line):
        with pytest.raises(SystemExit) as stop:
            cli.main(line.split())
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    ratings().assign(rating=4.5).replace({"u0": "007", "u1": "=1+1"}).to_csv("r.csv", index=False)
    line = (
        "train --edges r.csv --task link --model lightgcn --epochs 2 --runs 2 --metric ndcg@5 --out m --json"
    )
    report = json.loads(run(line)[1])
    assert (
        report["test"] == report["test_metrics"]["ndcg@5"] == np.mean([r["test"] for r in report["results"]])
    )
    assert report["test_std"] > 0 and "recall@20" in report["baseline"]["test_metrics"]
    assert any("unused columns: 'rating'" in note for note in report["assumptions"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m", "r.csv"]
    top = pd.read_csv(io.StringIO(run("predict m --edges r.csv --top 2")[1]), dtype=str)
    assert {"007", "'=1+1"} < set(top.source) and len(top) == 120
    (tmp_path / "asked.csv").write_text("user,item\n007,i4\nu2,i999\n")
    status, _, error = run("predict m --edges r.csv --pairs asked.csv")
    assert status == 1 and "asked.csv, line 3: destination 'i999' is not in r.csv" in error


@pytest.mark.parametrize("stop", [3, 6], ids=["in the run", "in the last fit"])
def test_resuming_gives_the_same_model(stop, tmp_path, monkeypatch):
    run = functools.partial(train, ratings(), lr=0.02, metric="auc")
    whole, epoch, calls = run(), _recommender._Steps.epoch, itertools.count(1)

    def interrupted(steps):
        if next(calls) == stop:
            raise KeyboardInterrupt
        return epoch(steps)

    monkeypatch.setattr(_recommender._Steps, "epoch", interrupted)
    monkeypatch.setattr("gnnkit.training._checkpoint._OVERHEAD", math.inf)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path / "m")
    with pytest.raises(ValueError, match="another lr="):
        run(out=tmp_path / "m", resume=True, lr=0.3)
    resumed = run(out=tmp_path / "m", resume=True)
    assert (
        torch.equal(weights(resumed), weights(whole)) and resumed.report["results"] == whole.report["results"]
    )
    assert next(calls) == 4 + whole.fitted.best_epoch + 2  # only the interrupted epoch was begun twice


@pytest.mark.parametrize(
    "option", [{"seed": 1}, {"hidden": 8}, {"layers": 1}, {"lr": 0.01}, {"batch_size": 50}]
)
def test_each_setting_has_an_effect(option):
    assert train(ratings(), **option).fitted.history != train(ratings()).fitted.history


def test_patience_stops_the_run():
    fitted = train(ratings(), epochs=500, patience=2).fitted
    assert len(fitted.history) == fitted.best_epoch + 2


def test_scores_are_taken_on_a_sample_of_many_sources(monkeypatch):
    monkeypatch.setitem(_links._MOST_SOURCES, "test", 7)
    report = train(ratings()).report
    assert report["split"]["test"]["sources"] == 7 and "7 sources, sampled from" in str(report["assumptions"])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: t.assign(shipped="2024-01-02"),
            {},
            "'timestamp', 'shipped' could each be .* time_column=timestamp",
        ),
        (lambda t: t.assign(timestamp=t.timestamp.where(t.index != 5)), {}, "row 5: .* has no time"),
        (lambda t: t.assign(timestamp=1_600_000_000), {}, "1 distinct time, .* time_column=none"),
        (lambda t: t.assign(timestamp=["01/02/2024"] + ["03/04/2024"] * (len(t) - 1)), {}, "date_order=dmy"),
        (
            lambda t: t.assign(timestamp=t.user.str[1:].astype(int)),
            {},
            "a source or destination with no earlier link",
        ),
        (lambda t: t[:2], {"time_column": "none", "bipartite": True}, "each part needs some"),
        (lambda t: t[:0], {}, "no rows"),
        (lambda t: t, {"time_column": "user"}, "gives the links"),
        (lambda t: t.assign(s="train"), {"time_column": 2, "split_column": "s"}, "leave one out"),
        (lambda t: t, {"metric": "recall@0"}, "metric= is 'recall@0'"),
        (lambda t: t, {"model": "gcn"}, "lightgcn"),
        (lambda t: t, {"lr": 1e12}, "lower lr="),
        (lambda t: None, {}, "pass edges="),
        *[
            (lambda t: t, {name: value}, f"{name}= has no use for recommending")
            for name, value in [("nodes", "n.csv"), ("dropout", 0.5), ("target", "y"), ("weight_column", 2)]
        ],
    ],
)
def test_mistakes_in_training(change, options, message):
    with pytest.raises(ValueError, match=message):
        train(change(ratings()), **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top": 0}, "top="),
        ({"top": 3, "pairs": "p.csv"}, "pass one of them"),
        ({"time_column": "timestamp"}, "time_column= has no use"),
        ({"edges": pd.DataFrame({"user": ["x"], "item": ["y"]})}, "has none of the ids"),
    ],
)
def test_mistakes_in_predicting(trained, options, message):
    with pytest.raises(ValueError, match=message):
        gk.predict(trained, **{"edges": ratings(), "verbose": False} | options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"kind": ["directed"]}, "'kind' is"),
        ({"source_ids": ["u0"] * 60}, "'source_ids' is"),
        ({"destination_ids": None}, "'destination_ids' is"),
        ({"edge_columns": [1]}, "'edge_columns' is"),
        ({"source_column": 3}, "'source_column' is"),
        ({"source_ids": ["u0"]}, "does not hold the LightGCN"),
    ],
)
def test_a_damaged_encoder_is_refused(trained, change, message):
    with pytest.raises(ValueError, match=message):
        predict(dataclasses.replace(trained.fitted, encoder=trained.fitted.encoder | change), ratings())


def test_ids_are_kept_out_of_the_files_header(trained, tmp_path):
    """Which safetensors limits to 100 MB."""
    encoder = trained.fitted.encoder | {"source_ids": [f"{n:036}" for n in range(50_000)]}
    gk.save(dataclasses.replace(trained.fitted, encoder=encoder), path := tmp_path / "m")
    assert int.from_bytes(path.read_bytes()[:8], "little") < 4096
    assert gk.load(path).encoder == json.loads(json.dumps(encoder))


@pytest.mark.parametrize("kind", LINK_KINDS)
def test_a_pair_that_is_marked_as_no_link_is_not_suggested(kind):
    table = ratings(kind=kind).assign(liked=lambda t: (t.index % 3 > 0).astype(int))
    top = predict(train(table, kind, link_column="liked", epochs=1), table, top=100)
    rated = set(zip(table.iloc[:, 0], table.iloc[:, 1], strict=True))
    rated |= {pair[::-1] for pair in rated if kind == "undirected"}
    assert len(top) and rated.isdisjoint(zip(top.source, top.destination, strict=True))


def test_a_table_in_place_of_a_name_is_told_its_keyword():
    with pytest.raises(gk.InputError, match=r"name is .*DataFrame.* edges="):
        gk.train(ratings(), task="link")
