"""An excluded or masked field that the source renames must not land under its new name."""

import pytest

from harness import write_dump
from harness.rig import QUICK
from judge.debezium import Column, Connector
from judge.model_table import ModelTable

SECRET = "078-05-1120"
HASH = {"hash": "md5"}
with_and_without_schemas = pytest.mark.parametrize("schemas", [True, False], ids=["schemas", "no schemas"])


class People:
    def __init__(self, local, schemas, *names):
        connector = Connector("shop.public.people")
        connector.schemas = schemas
        self.source = ModelTable(connector, [Column("id", "integer", False), *map(Column, names)], ["id"])
        self.local = local
        self.insert()

    def insert(self, secret=SECRET):
        names = [column.name for column in self.source.shape.columns[1:]]
        values = [secret if name in ("ssn", "tax_id") else name for name in names]
        self.source.insert(self.source.row(len(self.source.rows), *values))

    def run(self, code=0, **settings):
        dump = write_dump(self.local.folder.parent / "dump", self.source.connector.records)
        return self.local.run("--from", dump, config=[QUICK, {"defaults": settings}], code=code).stderr

    def has_leaked(self):
        return self.local.count("PEOPLE_APPEND") > 0 and SECRET in str(self.local.rows("PEOPLE_APPEND"))


@with_and_without_schemas
@pytest.mark.parametrize("restarts", [True, False], ids=["restart", "one run"])
@pytest.mark.parametrize("rule", [{"exclude": ["ssn"]}, {"exclude": ["^ss"]}, {"columns": {"ssn": HASH}}], ids=str)
def test_a_rename_stops_the_table(local, schemas, restarts, rule):
    people = People(local, schemas, "ssn", "name")
    if restarts:
        people.run(**rule)
    people.source.rename("ssn", "tax_id")
    people.insert()
    assert "`ssn` has gone and `tax_id` is new" in people.run(code=1, **rule).lower()
    assert not people.has_leaked()


@with_and_without_schemas
@pytest.mark.parametrize(
    ("rule", "lands"),
    [
        ({"exclude": ["ssn", "tax_id"]}, False),
        ({"columns": {"tax_id": HASH}}, False),
        ({"columns": {"tax_id": {}}}, True),
    ],
    ids=str,
)
def test_a_rule_for_the_new_name_lets_the_table_go_on(local, schemas, rule, lands):
    people = People(local, schemas, "ssn", "name")
    people.run(exclude=["ssn"])
    people.source.rename("ssn", "tax_id")
    people.insert()
    people.run(code=1, exclude=["ssn"])
    people.run(**{"exclude": ["ssn"]} | rule)
    assert (local.count("PEOPLE_APPEND"), people.has_leaked()) == (2, lands)


@with_and_without_schemas
def test_a_field_that_was_added_hidden_is_followed_though_it_is_null_after_its_rename(local, schemas):
    people = People(local, schemas, "name")
    people.source.add(Column("ssn"))
    people.insert()
    people.run(exclude=["ssn"])
    people.source.rename("ssn", "tax_id")
    people.insert(None)
    people.run(code=1, exclude=["ssn"])
    people.insert()
    people.run(code=1, exclude=["ssn"])
    assert not people.has_leaked()


@with_and_without_schemas
@pytest.mark.parametrize("names", [["ssn", "name"], ["name"]], ids=["has the field", "never had it"])
def test_an_added_field_and_a_dropped_hidden_one_stop_nothing(local, schemas, names):
    people = People(local, schemas, *names)
    people.run(exclude=["ssn"])
    people.source.add(Column("city"))
    people.insert()
    if "ssn" in names:
        people.source.drop("ssn")
    people.insert()
    people.run(exclude=["ssn"])
    assert sorted(row["CITY"] or "" for row in local.rows("PEOPLE_APPEND")) == ["", "city", "city"]
