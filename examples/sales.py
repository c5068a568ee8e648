"""Write made-up daily sales of twenty shops: two years in sales.train.csv, then sales.test.csv."""

import csv
import math
import random
from datetime import date, timedelta

WEEKDAYS = [0.8, 0.85, 0.9, 1.0, 1.25, 1.5, 0.7]
draw = random.Random(0)
sizes = {shop: draw.uniform(200, 2000) for shop in draw.sample(range(100, 999), 20)}


def sales_on(day):
    season = 1 + 0.2 * math.cos(2 * math.pi * day.timetuple().tm_yday / 365)
    for shop, size in sizes.items():
        has_offer = draw.random() < 0.2
        usual = size * season * WEEKDAYS[day.weekday()] * (1.3 if has_offer else 1)
        yield [day, shop, has_offer, round(usual * draw.lognormvariate(0, 0.1), 2)]


for part, days in (("train", range(730)), ("test", range(730, 820))):
    with open(f"sales.{part}.csv", "w", newline="") as file:
        rows = (row for day in days for row in sales_on(date(2023, 1, 1) + timedelta(day)))
        csv.writer(file).writerows([["day", "shop", "offer", "sales"], *rows])
