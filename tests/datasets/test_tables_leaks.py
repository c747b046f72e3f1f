"""read_graph: the user's own split, and columns that would give the target away."""

import numpy as np
import pytest

from gnnkit.base.errors import InputError
from gnnkit.datasets import read_graph
from tests.datasets.test_tables import said, used

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

SIZE = 300
ROWS, DRAW = np.arange(SIZE), np.random.default_rng(0)
Y, AGE, PRICE = DRAW.integers(2, size=SIZE), DRAW.normal(40, 9, SIZE), DRAW.lognormal(3, 1, SIZE)
PARTS = DRAW.choice(3, SIZE, p=[0.5, 0.2, 0.3])
EDGES = pd.DataFrame({"source": ROWS, "target": DRAW.permutation(ROWS)})


def read(columns, y=Y, edges=EDGES, **options):
    nodes = pd.DataFrame({"id": ROWS, "age": AGE, "is_fraud": y, **columns})
    return read_graph(edges, nodes, target="is_fraud", **options)


def parts(data):
    assert (data.train_mask.int() + data.val_mask + data.test_mask == 1).all()
    return (data.val_mask + 2 * data.test_mask).numpy()


@pytest.mark.parametrize(
    "columns",
    [
        {"Split": np.array(["train", "val", "test"])[PARTS]},
        {"subset": np.array(["Training", "dev", "TEST"])[PARTS]},
        {"set": np.array(["train", "eval", "PrivateTest"])[PARTS]},
        {"train_mask": PARTS == 0, "val_mask": PARTS == 1, "test_mask": PARTS == 2},
        {"is_val": (PARTS == 1) * 1, "is_test": (PARTS == 2) * 1},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_the_users_split_is_used(columns):
    data = read(columns)
    assert (parts(data) == PARTS).all() and used(data) == ["age"]
    drawn = read(columns, split_column="none")
    assert (parts(drawn) != PARTS).any() and used(drawn) == ["age"]


@pytest.mark.parametrize("name", ["split", "is_train"])
def test_validation_rows_come_from_train(name):
    column = np.where(PARTS == 2, "test", "train") if name == "split" else (PARTS < 2) * 1
    found = parts(read({name: column}))
    assert ((found == 2) == (PARTS == 2)).all()
    assert (found == 1).sum() == pytest.approx(0.2 * (PARTS < 2).sum(), abs=2)


def test_a_flag_of_validity_is_no_part_of_the_split():
    data = read({"is_test": PARTS == 2, "is_valid": ROWS % 20 > 0})
    assert ((parts(data) == 2) == (PARTS == 2)).all() and used(data) == ["age", "is_valid"]


def test_a_split_that_cannot_be_read_is_asked_about():
    with pytest.raises(InputError, match=r"expected train, val, test .* split_column=none"):
        read({"split": PARTS})
    with pytest.raises(InputError, match="has 'calibration'; expected train"):
        read({"use": np.array(["train", "calibration", "test"])[PARTS]})
    for name, rows in (("in_training", ROWS < 30), ("is_test", ROWS < 6)):
        with pytest.raises(InputError, match=f"pass split_column={name} or split_column=none"):
            read({name: rows})
    with pytest.raises(InputError, match="different splits"):
        read({name: np.array(["train", "val", "test"])[np.roll(PARTS, n)] for n, name in enumerate("ab")})


@pytest.mark.parametrize(
    ("name", "values", "y"),
    [
        ("Is_Fraud", Y, Y),
        ("status", np.array(["ok", "blocked"])[Y], Y),
        ("is_honest", 1 - Y, Y),
        ("blocked", ROWS <= 40, (ROWS < 40) * 1),
        ("state", np.where(ROWS < 4, ROWS % 2, 2 + ROWS % 3), (ROWS < 4) * 1),
        ("copy", np.r_[0, PRICE[1:]], PRICE),
        ("reason", np.where(Y, np.array(["stolen", "fake"])[ROWS % 2], ""), Y),
        ("is_gold", PARTS == 1, np.array(["tin", "gold", "lead"])[PARTS]),
        ("log_price", np.log(PRICE), PRICE),
        ("band", np.array(["low", "middle", "high"])[np.digitize(PRICE, [15, 40])], PRICE),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_that_restates_the_target_is_a_feature_only_if_named(name, values, y):
    assert used(read({name: values}, y)) == ["age"]
    assert used(read({name: values}, y, features=["age", name])) == ["age", name]


def test_a_column_that_only_predicts_the_target_well_is_kept():
    columns = {"hint": np.where(ROWS % 20, Y, 1 - Y), "score": Y + AGE / 40}
    data = read(columns)
    assert used(data) == ["age", "hint", "score"] and not said(data, "alone separates")
    assert said(read({}, (AGE > 45) * 1), "column 'age' alone separates the classes")


def test_counts_and_measurements_are_features_whatever_their_names():
    counts = {name: np.argsort(AGE + n * Y) * 37 for n, name in enumerate(["users", "orders", "payment"])}
    assert used(read({**counts, "skin_fold": ROWS % 15})) == ["age", *counts, "skin_fold"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("account_number", np.argsort(AGE) * 37 + 5000),
        ("phone", np.argsort(AGE) * 7919 + 4_700_000_000),
        ("row", ROWS + 1),
        ("fold", ROWS % 5),
        ("cv_fold", ROWS % 10),
        ("is_train", (PARTS < 2) * 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bookkeeping_is_no_feature(name, values):
    assert used(read({name: values, "salary": np.argsort(PRICE) * 37 + 5000}, id_column="id")) == [
        "age",
        "salary",
    ]


@pytest.mark.parametrize("column", ["molecule_id", "batch", None])
@pytest.mark.parametrize("labels", [Y, PRICE], ids=["classes", "numbers"])
def test_a_group_with_one_label_stays_on_one_side(column, labels):
    molecule, inner = ROWS // 6, ROWS[ROWS % 6 > 0]
    bonds = pd.DataFrame({"source": inner, "target": inner - 1})
    columns = {column: [f"m{n}" for n in molecule]} if column else {}
    data = read(columns, labels[molecule], EDGES if column == "batch" else bonds)
    sides = parts(data).reshape(-1, 6)
    assert (sides == sides[:, :1]).all() and used(data) == ["age"]
    assert np.bincount(sides[:, 0]).tolist() == pytest.approx([30, 10, 10], abs=1)


@pytest.mark.parametrize(
    "group",
    [ROWS // 30, np.where(ROWS < 100, ROWS // 5, ROWS), ROWS * 2 // 3],
    ids=["few", "among single rows", "small"],
)
def test_groups_of_any_size_stay_on_one_side(group):
    data = read({"household_id": group}, Y[group])
    assert (pd.Series(parts(data)).groupby(group).nunique() == 1).all() and used(data) == ["age"]


def test_a_mislabelled_row_does_not_hide_the_groups():
    sides = parts(read({"molecule_id": ROWS // 6}, Y[ROWS // 6] ^ (ROWS % 150 == 1))).reshape(-1, 6)
    assert (sides == sides[:, :1]).all()


def test_a_group_with_mixed_labels_is_a_feature():
    assert used(read({"city": [f"c{n // 10}" for n in ROWS]})) == ["age", "city"]


def test_a_code_for_no_label_is_asked_about():
    y = np.where(ROWS % 4, Y, -1)
    with pytest.raises(InputError, match="pass unlabelled=-1"):
        read({}, y)
    data = read({}, y, unlabelled=-1)
    assert data.classes == ["0", "1"] and data.y.tolist() == y.tolist()
    assert not (data.train_mask | data.val_mask | data.test_mask)[::4].any()
