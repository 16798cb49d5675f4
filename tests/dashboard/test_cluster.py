"""The dashboard and the metrics by way of a standby, on PostgreSQL."""

import pytest
from playwright.sync_api import expect

from cluster.machines import leads, wait_until_ready
from dashboard.sample import APP, card, go
from harness import wait_for
from monitoring.reading import scrape

# The daemons come first, so that the browser starts in their network.
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nats", "postgres")]


def test_a_page_that_is_open_on_a_standby_outlasts_the_leader(machines, visitor):
    leader, standby = machines.serve("first"), machines.serve("second")
    machines.join(leader, "far")
    leader.deploy(APP, "shop")
    parent = leader.call("shop.order", items=["tea", "cake"])["id"]
    job = leader.get(f"/v1/calls?parent={parent}")["calls"][0]["job"]
    assert not leads(standby)
    wait_for(lambda: scrape(standby)("controllers") == 2)

    visitor.goto(standby.user.roost("dashboard").stdout.strip())
    assert visitor.url.startswith(standby.url)
    expect(card(visitor, "Worth a look")).to_contain_text("shop.price failed in")
    expect(visitor.locator(".tiles")).to_contain_text("3 retained")
    go(visitor, f"calls/{parent}")
    expect(card(visitor, "Calls that it made")).to_contain_text("1 failed")
    assert "KeyError: 'cake'" in leader.user.roost("rerun", parent, status=1).stderr
    go(visitor, f"jobs/{job}")
    expect(card(visitor, "Failed inputs")).to_contain_text("item='cake'")
    expect(visitor.get_by_label("Traceback")).to_contain_text("KeyError: 'cake'")
    go(visitor, "calls?q=keyerror")
    found = card(visitor, "Newest first")
    expect(found).to_contain_text("cake")

    leader.stop()
    wait_until_ready(standby, "far")
    standby.call("shop.price", item="scone")
    expect(found).to_contain_text("scone")
    expect(visitor.get_by_role("alert")).to_be_hidden()
