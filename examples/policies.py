"""Write a made-up table of insurance policies: policies.train.csv and policies.test.csv."""

import csv

import numpy as np

REGIONS = {"city": 1.5, "suburb": 1.0, "country": 0.7}
COLUMNS = ["policy_id", "region", "age", "power", "years", "premium", "claims", "cost"]
draw = np.random.default_rng(0)


def policy(number):
    region, age = draw.choice(list(REGIONS)), draw.integers(18, 85)
    power, years = round(draw.uniform(40, 200), 1), round(draw.uniform(0.1, 1), 2)
    rate = 0.3 * REGIONS[region] * (1 + 3 * np.exp((18 - age) / 8)) * (power / 100) ** 0.5
    premium, claims = 900 * rate * draw.lognormal(sigma=0.1), draw.poisson(rate * years)
    cost = draw.gamma(2, 400, claims).sum()
    return [f"P{number:05}", region, age, power, years, round(premium, 2), claims, round(cost, 2)]


for part, numbers in (("train", range(4000)), ("test", range(4000, 5000))):
    with open(f"policies.{part}.csv", "w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *map(policy, numbers)])
