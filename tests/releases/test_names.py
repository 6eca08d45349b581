"""Every name that a release offers to scripts and configs still exists."""

import http.client
import json
from contextlib import closing

import pytest
from harness.interface import (
    INVENTED,
    commands_of,
    facts,
    fields,
    metric_names,
    refused_flags,
    settings_in,
    succeeds,
)
from harness.keyd_operator import (
    audit,
    audit_file,
    check_serves,
    configure,
    free_address,
    make_key,
    shown,
)
from harness.product import TODAY, run
from harness.remote import RemoteSite
from harness.site import Site, set_setting
from harness.tpm_site import check_works
from harness.upgrade import ReleasedSite
from harness.wire import Client


def check_kept(released, today):
    assert released, "found nothing in the release"
    assert released - today == set()


def test_every_installed_file_is_still_there(release):
    def files(build):
        return {path.relative_to(build.prefix) for path in build.prefix.rglob("*")}

    check_kept(files(release), files(TODAY))


@pytest.mark.parametrize("program", ["keyward", "keyd", "image", "attach"])
def test_help_and_version_are_still_answered(release, program):
    def answered(build):
        words = ("--help", "-h", "--version", INVENTED)
        return {word for word in words if succeeds(getattr(build, program), word)}

    check_kept(answered(release), answered(TODAY))
    assert INVENTED not in answered(TODAY)


def lost_from(commands):
    """What today's programs refuse of these commands and flags."""
    lost = set()
    for (program, name), flags in commands.items():
        command = [getattr(TODAY, program), *filter(None, [name])]
        others = [theirs for (owner, _), theirs in commands.items() if owner == program]
        foreign = {flag: theirs[flag] for theirs in others for flag in theirs.keys() - flags}
        if not succeeds(*command, "--help"):
            lost.add((program, name))
        elif flags:
            lost |= {(program, name, flag) for flag in refused_flags(command, flags, foreign)}
    return lost


def test_every_command_and_flag_is_still_taken(release):
    commands = commands_of(release)
    assert commands["keyward", "genkey"]["--type"] and not commands["image", "inspect"]["--json"]
    assert lost_from(commands) == set()


def test_a_lost_command_or_flag_would_be_noticed(release):
    commands = commands_of(release)
    gone = {("keyward", "vanished"), ("image", "vanished")}
    commands |= {command: {} for command in gone}
    for program, name, flag in [
        ("keyward", "genkey", "--vanished"),
        ("keyward", "show", "--pcrs"),
        ("image", "inspect", "--hash"),
        ("keyd", None, "--vanished"),
    ]:
        commands[program, name][flag] = True
        gone.add((program, name, flag))
    assert lost_from(commands) == gone


@pytest.mark.parametrize("reader", ["config", "keyd_config"])
def test_every_setting_is_still_taken(release, reader):
    with ReleasedSite(release, "ipc") as site:
        config = getattr(site, reader)

        def refusal_of_an_invented_setting():
            set_setting(config, "never_was", "")
            program = [site.build.keyward, "stats"] if reader == "config" else [site.build.keyd]
            errors = run(*program, "--config", config, status=1).stderr
            set_setting(config, "never_was", None)
            return errors

        names = settings_in(refusal_of_an_invented_setting())
        assert {"backend", "timeout_ms"} < set(names)
        # An empty value stands for the default.
        for name in names:
            if f"\n{name} =" not in config.read_text():
                set_setting(config, name, "")
        site.upgrade()
        check_works(site, site.genkey("p256"))
        assert "never_was" in refusal_of_an_invented_setting()


def test_these_tests_cover_every_command_that_prints_json(release):
    printing = {name for (_, name), flags in commands_of(release).items() if "--json" in flags}
    assert printing <= {"show", "stats", "inspect"}


def test_show_and_inspect_say_the_same_of_the_same_files(release):
    with ReleasedSite(release, "tpm") as site:
        site.start_holders(["ipc"])
        plain = site.genkey("p256", "plain.pem", "inproc,ipc,tpm")
        policy = ["--pcrs", "sha256:0,7", "--usage", "sign", "--users", "nobody"]
        bound = make_key(site, *policy, key_type="rsa2048")
        image = site.folder / "image"
        files = ["--key", plain, "--in", site.config, "--out", image]
        run(site.build.image, "sign", *files, config=site.config)

        def reports():
            inspected = json.loads(run(site.build.image, "inspect", image, "--json").stdout)
            return {"plain": shown(site, plain), "bound": shown(site, bound), "image": inspected}

        released = reports()
        site.upgrade()
        today = reports()
    check_kept(fields(released), fields(today))
    check_kept(facts(released), facts(today))


def scrape(address):
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()


def monitoring_of(build):
    """The names that a build's keyd reports after work that succeeds and work that it refuses."""
    with Site(build=build) as site:
        address = free_address()
        configure(site, audit=audit_file(site), metrics=address)
        site.switch("ipc")
        check_works(site, site.import_key(site.ordinary_key("rsa2048"), "rsa.pem"))
        check_works(site, site.genkey("x25519", "x25519.pem"))
        with Client(site.socket) as client:
            check_serves(client, make_key(site, "--usage", "sign"))
            for refused in ("derive", "never-was"):
                assert client.call(refused, handle=1)["op"] == "error"
        lines = audit(site)
        return {
            "stats": fields(site.stats()),
            "printed metrics": metric_names(site.keyward("stats", "--prometheus").stdout),
            "scraped metrics": metric_names(scrape(address)),
            "audit": {
                (line["operation"], line["result"], field)
                for line in lines
                for field in fields(line)
            },
        }


def test_every_counter_metric_and_audit_field_is_still_reported(release):
    released, today = monitoring_of(release), monitoring_of(TODAY)
    for report in released:
        check_kept(released[report], today[report])


def test_the_audit_log_of_a_remote_client_keeps_its_fields(release):
    def audited(build):
        with RemoteSite(build) as site:
            configure(site, audit=audit_file(site))
            site.add_replica("a")
            check_works(site, site.genkey("p256"))
            return fields(audit(site))

    check_kept(audited(release), audited(TODAY))


@pytest.mark.parametrize(
    ("names", "released", "today"),
    [
        (fields, {"keys": {"held": 1, "sealed": 2}}, {"keys": {"held": 1}, "sealed": 2}),
        (fields, {"slots": [{"role": "keyd"}]}, {"slots": [{"role": ["keyd"]}]}),
        (fields, {"uid": 0}, {"uid": "0"}),
        (facts, {"type": "p256"}, {"type": "P-256"}),
        (metric_names, 'errors{status="denied"} 1', 'errors{reason="denied"} 1'),
        (metric_names, "# TYPE held gauge\nheld 1", "# TYPE held counter\nheld 1"),
    ],
)
def test_a_lost_field_or_metric_would_be_noticed(names, released, today):
    check_kept(names(released), names(released))
    with pytest.raises(AssertionError):
        check_kept(names(released), names(today))
