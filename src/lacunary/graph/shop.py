"""A simulated shop: customers with tastes, products that lead to others, and staples that are bought again."""

from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from lacunary.graph.core import Graph
from lacunary.graph.read import build_graph
from lacunary.schema.spec import Attributes, Edges

_AISLES = ("tea", "coffee", "pasta", "soap", "paint", "yarn", "seeds", "candles", "paper", "spices")
_STYLES = ("plain", "smoked", "large", "organic", "classic", "fine", "dark", "wild", "small", "bright")
_BRANDS = "ABCDEF"
_DAYS = 180
_TOML = """[relations.bought]
file = "orders.csv"
source = "customer"
target = "product"
time = "date"

[features.product]
file = "products.csv"
"""


@dataclass(frozen=True)
class Shop:
    orders: pl.DataFrame
    """customer, product and date, in order of date."""
    products: pl.DataFrame
    """product, name, aisle and brand."""

    def graph(self) -> Graph:
        return build_graph(
            {"bought": Edges(file=self.orders, time="date")}, {"product": Attributes(file=self.products)}
        )

    def write(self, directory: Path) -> None:
        """Write the tables and their graph.toml."""
        directory.mkdir(parents=True, exist_ok=True)
        self.orders.write_csv(directory / "orders.csv")
        self.products.write_csv(directory / "products.csv")
        (directory / "graph.toml").write_text(_TOML, encoding="utf-8")


def simulate_shop(customers: int = 800, products: int = 400, orders: int = 12, *, seed: int = 0) -> Shop:
    """Simulate half a year, in which each customer makes about `orders` orders of about two products."""
    rng = np.random.default_rng(seed)
    aisles = np.arange(products) % len(_AISLES)
    appeal = rng.lognormal(0, 0.8, products)
    successors = rng.permutation(products)
    staples = rng.random(products) < 0.25
    rows = []
    for customer in range(customers):
        taste = appeal * rng.dirichlet(np.full(len(_AISLES), 0.25))[aisles]
        preferred = iter(rng.choice(products, 20 * orders, p=taste / taste.sum()).tolist())
        history: list[int] = []
        for day in np.unique(rng.integers(_DAYS, size=rng.integers(2, 2 * orders))).tolist():
            basket = {next(preferred)}
            if history and rng.random() < 0.5:
                basket.add(int(successors[history[-1]]))
            if (owned_staples := [product for product in history if staples[product]]) and rng.random() < 0.5:
                basket.add(owned_staples[rng.integers(len(owned_staples))])
            history += rng.permutation(sorted(basket)).tolist()
            rows += [(f"C{customer}", f"P{product}", date(2025, 1, 1) + timedelta(day)) for product in sorted(basket)]
    log = pl.DataFrame(rows, ["customer", "product", "date"], orient="row").sort("date", maintain_order=True)
    styles = rng.choice(_STYLES, products)
    columns = {
        "product": [f"P{product}" for product in range(products)],
        "name": [f"{styles[index]} {_AISLES[aisle]} no. {index}" for index, aisle in enumerate(aisles)],
        "aisle": np.array(_AISLES)[aisles],
        "brand": rng.choice(list(_BRANDS), products),
    }
    return Shop(log, pl.DataFrame(columns))
