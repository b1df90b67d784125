from dataclasses import dataclass

from fondaco import serve
from pydantic import BaseModel, field_validator


class Order(BaseModel):
    drink: str
    cups: int = 1

    @field_validator("drink")
    @classmethod
    def is_on_the_menu(cls, drink):
        assert drink == "tea", "not on the menu"
        return drink


@dataclass
class Quote:
    cents: int


def quote(order: Order) -> Quote:
    return Quote(350 * order.cups)


serve(quote)
