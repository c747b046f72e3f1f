"""Generated related tables: customers, their orders, and products."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2022-01-01")


def days(numbers):
    return (START + pd.to_timedelta(np.asarray(numbers), "D")).strftime("%Y-%m-%d")


def shop(delay=-1, customers=300, seed=0):
    """The tables and the labels. Each customer has an order that tells its y, `delay` days after its date."""
    rng = np.random.default_rng(seed)
    y, asked, ids = (
        rng.integers(2, size=customers),
        rng.integers(50, 350, customers),
        np.arange(customers) + 100,
    )
    noise = rng.integers(customers, size=3 * customers)
    orders = pd.DataFrame({
        "order_id": np.arange(4 * customers) + 1,
        "customer_id": np.r_[ids, ids[noise]],
        "product_id": rng.integers(1, 6, 4 * customers),
        "order_date": days(np.r_[asked + delay, rng.integers(10, 400, 3 * customers)]),
        "amount": np.r_[np.where(y, 900, -900), rng.normal(0, 20, 3 * customers)].round(2),
    })  # fmt: skip
    tables = {
        "customers": pd.DataFrame({"customer_id": ids, "age": rng.integers(20, 70, customers)}),
        "orders": orders,
        "products": pd.DataFrame({"product_id": range(1, 6), "price": [1.5, 2, 3, 4, 9]}),
    }
    return tables, pd.DataFrame({"customer_id": ids, "date": days(asked), "y": y})


def written(folder, tables, **options):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False, **options)
    return folder


def payments(rows=1500, seed=0):
    """A payment is fraud if the sender's payment before it was large."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({
        "payment_id": np.arange(rows),
        "sender": [f"a{n}" for n in rng.integers(60, size=rows)],
        "receiver": [f"a{n}" for n in rng.integers(60, size=rows)],
        "timestamp": 1_700_000_000 + 600 * np.arange(rows),
        "amount": np.where(rng.random(rows) < 0.3, 500, 20) + rng.random(rows).round(2),
    })  # fmt: skip
    return table.assign(is_fraud=(table.groupby("sender").amount.shift() > 100).astype(int))
