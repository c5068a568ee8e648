"""Write a made-up table of deliveries: deliveries.train.csv and deliveries.test.csv."""

import csv
import random
from datetime import datetime, timedelta

MINUTES_A_KM = {"bike": 4.0, "scooter": 2.5, "van": 3.0}
DEPOTS = {"North": 5, "Harbour": 12, "Old Town": 8}
NOTES = ["ring the bell", "leave it at the door", "call before you come", "no lift use the stairs"]
COLUMNS = ["order_id", "placed_at", "depot", "vehicle", "km", "kg", "note", "minutes"]
draw = random.Random(0)


def delivery(number):
    placed_at = datetime(2024, 1, 1, 7) + timedelta(draw.randrange(365), 60 * draw.randrange(840))
    depot, vehicle = draw.choice(list(DEPOTS)), draw.choice(list(MINUTES_A_KM))
    km, kg = round(draw.uniform(0.5, 12), 1), round(draw.expovariate(0.2), 1)
    note = f"{draw.choice(NOTES)}, flat {draw.randrange(1, 30)} {draw.choice('abcdefghijklmnop')}"
    in_traffic = vehicle == "van" and placed_at.hour >= 16
    minutes = DEPOTS[depot] + km * MINUTES_A_KM[vehicle] * (1.5 if in_traffic else 1)
    minutes += 0.3 * kg + 6 * ("stairs" in note) + draw.gauss(0, 2)
    weighed = kg if draw.random() < 0.9 else "NA"
    return [f"{number:06}", placed_at, depot, vehicle, km, weighed, note, round(minutes, 1)]


for part, numbers in (("train", range(4000)), ("test", range(4000, 5000))):
    with open(f"deliveries.{part}.csv", "w", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *map(delivery, numbers)])
