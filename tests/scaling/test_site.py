import pytest

from hpcwino.batch.site import load_site


def site_of(tmp_path, text, **overrides):
    path = tmp_path / "site.toml"
    path.write_bytes(text.encode())
    return load_site(path, **overrides)


def test_a_file_from_windows_with_an_unquoted_time(tmp_path):
    site = site_of(tmp_path, '\ufeffaccount = "hp240001"\r\ntime = 02:30:00\r\n', scheduler="pjm")
    assert (site.account, site.seconds) == ("hp240001", 9000)


def test_options_override_the_file_and_the_file_overrides_fugaku(tmp_path):
    site = site_of(tmp_path, 'threads = 6\ntime = "48:00:00"', scheduler="pjm", time="00:10:00", threads=None)
    assert (site.ranks_per_node, site.threads, site.seconds) == (4, 6, 600)


def test_a_scheduler_may_be_spelled_as_its_makers_do(tmp_path):
    assert site_of(tmp_path, 'scheduler = "PJM"').ranks_per_node == 4


def test_the_queue_follows_the_size(tmp_path):
    site = site_of(tmp_path, "queue = { large = 1000, small = 384 }", scheduler="pjm")
    assert [site.queue_for(ranks) for ranks in (1, 1536, 1537)] == ["small", "small", "large"]
    with pytest.raises(ValueError, match="1001 nodes"):
        site.queue_for(4001)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acount = 'x'", "no setting 'acount'.*account"),
        ("account = x", "site.toml is not TOML.*line 1"),
        ('account = "x\\nrm y"', "account is"),
        ('queue = "a b"', "queue is 'a b'"),
        ('time = "10:00"', "hours, minutes and seconds"),
        ('queue = "small"', "but no scheduler"),
        ("threads = 0", "above 0"),
        ("threads = true", "above 0"),
        ('modules = "gcc"', "a list"),
        ('scheduler = "lsf"', "local, slurm, pjm, pbs"),
        ('scheduler = "pbs"\ntime = "00:02:00"', "stopped as it starts"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        site_of(tmp_path, text)


def test_a_machine_puts_one_rank_on_each_shared_cache(tmp_path):
    assert site_of(tmp_path, 'machine = "xeon-8480"', scheduler="slurm").threads == 56
    assert site_of(tmp_path, 'machine = "a64fx"', scheduler="slurm").a64fx
    assert site_of(tmp_path, 'machine = "epyc-9654"\nthreads = 4', scheduler="pbs").threads == 4
