"""What the columns of real kinds of log are taken to mean."""

import pytest

from dlsrank.errors import InputError
from dlsrank.readers.options import RatingsOptions
from dlsrank.readers.schema.roles import find_roles, item_details, repeats_of
from dlsrank.readers.schema.sample import LogSample
from dlsrank.readers.tables import open_table

# The file; its user, item, value, time, event and title, with - for none; what repeats mean.
LOGS = {
    "invoices": (
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
        "536365,85123A,WHITE HEART,6.0,12/1/2010 8:26,2.55,17850.0,France\n",
        "CustomerID,StockCode,Quantity,InvoiceDate,-,Description",
        "sum",
    ),
    "RetailRocket": (
        "timestamp,visitorid,event,itemid,transactionid\n1433221332117,257597,view,355908,\n"
        "1433221332118,257597,transaction,355908,4000\n",
        "visitorid,itemid,-,timestamp,event,-",
        "sum",
    ),
    "H&M": (
        "t_dat,customer_id,article_id,price,sales_channel_id\n2018-09-20,00a1,0663713001,0.05,2\n",
        "customer_id,article_id,-,t_dat,-,-",
        "sum",
    ),
    "Last.fm": ("userID\tartistID\tweight\n2\t51\t13883\n", "userID,artistID,weight,-,-,-", "sum"),
    "scrobbles": (
        "user,artist_id,artist_name,played_at\nann,7,Can,2024-01-01T10:00:00Z\n",
        "user,artist_id,-,played_at,-,artist_name",
        "sum",
    ),
    "GA4": (
        "event_date,event_timestamp,event_name,user_pseudo_id,item_id,item_name,price\n"
        "20210131,1612069510766593,view_item,1026454.42,G1,Mug,12\n",
        "user_pseudo_id,item_id,-,event_timestamp,event_name,item_name",
        "sum",
    ),
    "Shopify": (
        "Name,Email,Paid at,Total,Created at,Lineitem quantity,Lineitem name,Lineitem sku\n"
        "#1001,a@example.org,2024-01-02 10:00:00 +0100,9.5,2024-01-02 09:59:00 +0100,2,Tea,T1\n",
        "Email,Lineitem sku,Lineitem quantity,Created at,-,Lineitem name",
        "sum",
    ),
    "Amazon": (
        '{"overall": 5.0, "vote": "2", "reviewTime": "09 1, 2016", "reviewerID": "A1", '
        '"asin": "B0", "style": {"Size:": "S"}, "summary": "Good", "unixReviewTime": 1472688000}\n',
        "reviewerID,asin,overall,unixReviewTime,-,-",
        "latest",
    ),
    "money beside a quantity": (
        "customer,sku,value,qty,type,booked\nc,s,9.5,2,Purchase,1600000000\n",
        "customer,sku,qty,booked,type,-",
        "sum",
    ),
    "tickets": ("user,event\nann,Proms\n", "user,event,-,-,-,-", "sum"),
    "no telling": ("user,item,value\nann,tea,3\n", "user,item,value,-,-,-", None),
    "day numbers": (
        "user,item,stars,sold\nann,tea,3,45000\n",
        "user,item,stars,sold,-,-",
        "latest",
    ),
    "dates before the items": ("7,2010-10-19T23:55:27Z,22847\n", "1,3,-,2,-,-", "sum"),
    "events with no header": ("7,12,view,1511544070\n7,13,buy,1511544071\n", "1,2,-,4,3,-", "sum"),
}


def meaning(path, **keywords):
    options = RatingsOptions(**keywords)
    table = open_table(path, options)
    roles, _ = find_roles(LogSample(table), options)
    found = {role: "+".join(names) for role, names in roles.items()} | item_details(
        table, roles, options
    )
    names = "user", "item", "rating", "time", "event", "title"
    return ",".join(found.get(name, "-") for name in names), repeats_of(roles, options.repeats)


@pytest.mark.parametrize("log", LOGS)
def test_usual_logs_need_no_option(write, log):
    text, *expected = LOGS[log]
    assert meaning(write(text)) == tuple(expected)


@pytest.mark.parametrize(
    ("text", "question", "answer", "expected"),
    [
        (
            "user,item,ordered,shipped\na,b,2024-01-01,2024-01-03\n",
            "'ordered', 'shipped' all hold times.*time_column",
            {"time_column": "ordered"},
            "user,item,-,ordered,-,-",
        ),
        (
            "InvoiceNo,product_id,Menge,CustomerID,UnitPrice\n9001,tea,6,11,2.5\n",
            "but 'Menge' holds numbers.*rating_column='Menge'",
            {"rating_column": "Menge"},
            "CustomerID,product_id,Menge,-,-,-",
        ),
        (
            "user_id,product_id,add_to_cart_order,reordered\n2,33120,1,1\n",
            "'add_to_cart_order', 'reordered' hold numbers.*rating_column=NAME",
            {"rating_column": "none"},
            "user_id,product_id,-,-,-,-",
        ),
        (
            '151603712,"Fallout 4",purchase,1.0,0\n151603712,"Fallout 4",play,87.0,0\n',
            "'4', '5' hold numbers",
            {"rating_column": "4"},
            "1,2,4,-,3,-",
        ),
        (
            "0\t2010-10-19T23:55:27Z\t30.23\t-97.79\t22847\n",
            "no column is clearly the user or the item",
            {"user_column": "1", "item_column": "5", "rating_column": "none"},
            "1,5,-,2,-,-",
        ),
    ],
)
def test_doubts_are_asked_and_the_answers_work(write, text, question, answer, expected):
    with pytest.raises(InputError, match=question):
        meaning(write(text))
    assert meaning(write(text), **answer)[0] == expected


def test_dates_are_never_taken_for_items(write):
    with pytest.raises(InputError, match="no column is clearly the item"):
        meaning(write("customer,quantity,sold\nann,2,2024-01-13\n"))


def test_weights_show_which_column_holds_the_events(write):
    path = write("user,item,what\na,b,gekauft\n")
    assert meaning(path, event_weights="gekauft=5")[0] == "user,item,-,-,what,-"
    with pytest.raises(InputError, match="no column is clearly the event"):
        meaning(path, event_weights="bought=5")


@pytest.mark.parametrize("keywords", [{"repeats": "mean"}, {"event_weights": "view:1"}])
def test_unusable_options_are_refused(keywords):
    with pytest.raises(InputError, match=f"{next(iter(keywords))} takes"):
        RatingsOptions(**keywords)
