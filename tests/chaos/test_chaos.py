from tests.chaos.__main__ import chaos


async def test_the_short_form_of_the_chaos_run(tmp_path):
    assert await chaos(tmp_path, seed=1, tickets=60) == []
