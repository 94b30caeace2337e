"""From a long table to a report: which customers leave, judging by their purchases?

The program makes up `purchases.csv`, compares two models on it, and writes
`outputs/churn/report/index.html`. For your own table, change the column names.
"""

import subprocess
import sys

import numpy as np
import pandas as pd

import seqexp

random = np.random.default_rng(0)
customers = []
for number in range(400):
    count, leaves = random.integers(4, 20), random.random() < 0.3
    # Those who leave come less and less often.
    days = random.exponential(7 * np.linspace(1, 8 if leaves else 1, count)).cumsum()
    purchases = {
        "customer": f"c{number}",
        "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(days.round(), unit="D"),
        "amount": np.where(random.random(count) < 0.1, np.nan, random.gamma(2, 20, count).round(2)),
        "aisle": random.choice(["food", "garden", "toys"], count),
        "left": "yes" if leaves else "no",
    }
    customers.append(pd.DataFrame(purchases))
pd.concat(customers).to_csv("purchases.csv", index=False)

data = ["dataset=table", "dataset.root=purchases.csv", "task=classification"]
data += ["dataset.columns.id=customer", "dataset.columns.time=date", "dataset.columns.label=left"]
for model in ("lstm", "gru"):
    size = ["model.hidden_size=16", "batching.batch_size=16", "trainer.epochs=8"]
    seqexp.fit(*data, *size, f"model={model}", run_dir=f"outputs/churn/{model}")

subprocess.run([sys.executable, "-m", "seqexp", "report", "outputs/churn"], check=True)
