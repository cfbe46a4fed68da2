"""Tools as people write them. The process is killed after the first one that really runs."""

import collections
import io
import ipaddress
import json
import os
import signal
import subprocess
import sys
from fractions import Fraction
from types import SimpleNamespace

import boto3
import httpx
import numpy as np
import pandas as pd
import requests
import stripe

import snapguard

API, AWS = sys.argv[1:]
stripe.enable_telemetry = False
stripe.api_key, stripe.api_base = "made-up", API
payments = stripe.StripeClient("made-up-too", base_addresses={"api": API})
tool = snapguard.guard(outcome="auto")
client_tool = snapguard.guard(outcome="auto", ignore="client")


def aws(service):
    return boto3.client(service, endpoint_url=AWS, region_name="us-east-1")


def append(line):
    with open("effects", "a") as file:
        print(line, file=file)


@tool
def post_lead(name):
    return httpx.post(f"{API}/leads", json={"name": name})


@client_tool
def put_report(client, rows):
    return client.put("/gzip", content=rows.to_csv()).raise_for_status()


@tool
def delete_lead():
    return httpx.delete(f"{API}/204")


@tool
def post_form(fields):
    return requests.post(f"{API}/latin", data=fields)


@client_tool
def log_in(client, password):
    return client.post(f"{API}/login", auth=("ana", password))


@tool
def ping_host(address):
    reply = requests.post(f"{API}/hosts/{address}")
    return SimpleNamespace(host=address, reply=reply, share=Fraction(1, 3), ports=range(80, 90))


@client_tool
def make_bucket(client, name):
    return client.create_bucket(Bucket=name)


@client_tool
def upload(client, key):
    return client.put_object(Bucket="reports", Key=key, Body=b"rows")


@client_tool
def copy(client, key):
    return client.copy_object(Bucket="reports", Key=key, CopySource="reports/a")


@tool
def add_user(name):
    return aws("iam").create_user(UserName=name)


@tool
def make_key():
    return aws("kms").create_key()


@tool
def run_command(word):
    return subprocess.run(["sh", "-c", f"echo {word} | tee -a effects"], capture_output=True)


@tool
def run_script(word):
    command = f"echo {word} >> effects; date +%N"
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE)


@tool
def import_sales(text):
    append("import")
    sales = pd.read_csv(io.StringIO(text), parse_dates=["day"])
    return sales.assign(imported=pd.Timestamp.now("UTC"))


@tool
def publish_totals(sales):
    append("totals")
    return sales.pivot_table("amount", "day", "team", ["sum", "count"])


@tool
def pay_team(team, amount):
    append(f"pay {team}")
    return amount * np.random.default_rng().random(dtype=np.float32), pd.Timedelta(hours=amount)


@tool
def draw_sample(amounts):
    append("sample")
    return np.random.default_rng().normal(amounts, size=(2, len(amounts)))


@tool
def notify(row):
    append("notify")
    sent = collections.defaultdict(list)
    sent[row.team].append(row.day)
    return sent, row


@tool
def add_customer(email):
    return stripe.Customer.create(email=email)


@client_tool
def charge(client, customer):
    return client.v1.payment_intents.create({"amount": 500, "customer": customer.id})


@client_tool
def refund(client, payment):
    return client.v1.refunds.create({"payment_intent": payment})


@tool
def list_charges(customer):
    return stripe.Charge.list(customer=customer)


def work():
    yield post_lead("ana")
    yield delete_lead()
    yield post_form({"a": "b"})
    yield log_in(requests.Session(), "made-up password")
    yield ping_host(ipaddress.ip_address("10.0.0.1"))
    yield make_bucket(s3 := aws("s3"), "reports")
    yield upload(s3, "a")
    yield copy(s3, "b")
    yield add_user("ana")
    yield make_key()
    yield run_command("one")
    yield run_script("two")
    yield (sales := import_sales("day,team,amount\n2026-01-05,red,3\n2026-01-06,blue,4\n"))
    yield put_report(httpx.Client(base_url=API), sales)
    yield publish_totals(sales)
    yield pay_team(sales.team[0], sales.amount.sum())
    yield draw_sample(sales.amount.to_numpy())
    yield notify(sales.iloc[1])
    yield (customer := add_customer("ana@example.com"))
    yield (payment := charge(payments, customer))
    yield refund(payments, payment.id)
    yield list_charges(customer.id)


def described(value):
    if isinstance(value, SimpleNamespace):
        return {name: described(part) for name, part in vars(value).items()}
    if isinstance(value, (httpx.Response, requests.Response)):
        return repr((value, value.url, value.headers, value.text, value.request.method))
    if isinstance(value, stripe.StripeObject):
        return str(value)  # its repr has its address
    return repr((value, getattr(value, "dtypes", None)))


with snapguard.run("natural") as run:
    known, results = len(run.steps()), []
    for result in work():
        results.append([type(result).__name__, described(result)])
        if len(results) > known:
            break
    print(json.dumps(results), flush=True)
    if len(results) > known:
        os.kill(os.getpid(), signal.SIGKILL)
