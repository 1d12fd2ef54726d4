"""Synthetic data files with the layouts of common teaching sets."""

import io

import numpy as np
from openpyxl import Workbook


def format_csv(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode()


def create_workbook(**worksheets):
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, rows in worksheets.items():
        worksheet = workbook.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    content = io.BytesIO()
    workbook.save(content)
    return content.getvalue()


def create_penguins_csv():
    """344 rows sorted by species. Rows 5 and 273 lack all measurements, and a few lack the sex."""
    rng = np.random.default_rng(0)
    rows = []
    for index in range(344):
        species_index = np.searchsorted([152, 276], index, side="right")
        sizes = rng.normal([[39, 18], [47, 15], [49, 18]][species_index], [3, 1]).round(1).tolist()
        values = [*sizes, rng.integers(170, 230), 25 * rng.integers(110, 250)]
        values.append("NA" if index in (8, 9, 47) else rng.choice(["male", "female"]))
        if index in (3, 271):
            values = ["NA"] * 5
        species = ["Adelie", "Gentoo", "Chinstrap"][species_index]
        rows.append([species, rng.choice(["Biscoe", "Dream"]), *values, 2007 + index % 3])
    return format_csv("species,island,bill_length,bill_depth,flipper,mass,sex,year", rows)


def create_titanic_csv():
    """891 rows, in which every fifth passenger has no age."""
    rng = np.random.default_rng(0)
    rows = [
        [
            index + 1,
            rng.integers(2),
            rng.integers(1, 4),
            f'"Surname{index}, Mr. John"',
            rng.choice(["male", "female"]),
            "" if index % 5 == 4 else rng.integers(1, 80),
            rng.integers(3),
            rng.integers(3),
            f"{'' if index % 4 else 'PC '}{rng.integers(10_000, 400_000)}",
            round(rng.uniform(5, 200), 4),
            "" if index % 4 else f"C{index}",
            "" if index == 61 else rng.choice(["S", "C", "Q"]),
        ]
        for index in range(891)
    ]
    header = "PassengerId,Survived,Pclass,Name,Sex,Age,SibSp,Parch,Ticket,Fare,Cabin,Embarked"
    return format_csv(header, rows)


def create_iris_csv():
    """150 rows of three classes, two of which overlap."""
    rng = np.random.default_rng(0)
    means = {"setosa": [5.0, 3.4], "versicolor": [5.9, 2.8], "virginica": [6.6, 3.0]}
    rows = [
        [*rng.normal(mean, [0.5, 0.33]).round(1), name]
        for name, mean in means.items()
        for _ in range(50)
    ]
    return format_csv("length,width,species", rows)
