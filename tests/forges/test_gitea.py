import pytest

from reconciler.forges.protocol import RETARGETED
from tests.support.forge_sites import on

pytestmark = [on("gitea"), pytest.mark.slow]


@pytest.mark.parametrize(("gap", "void"), [(40, RETARGETED), (1, "timeline breaks off")])
def test_comments_on_code_cannot_hide_a_change_of_base(site, ana, ben, monkeypatch, gap, void):
    monkeypatch.setattr("reconciler.forges.gitea._GAP_BEFORE_MERGE", gap)
    ana.start("feature")
    ana.commit({"one.txt": "1\n"})
    ana.push()
    number = ana.forge.open_pull("feature", "dev", "Harmless", "", []).number
    ben.forge.review(number, approve=True)
    remarks = [{"path": "one.txt", "new_position": 1, "body": f"Remark {n}"} for n in range(10)]  # a whole page
    site.call("ana", "POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "body": "Notes", "comments": remarks})
    site.retarget(number, "prod")
    (verdict,) = ana.forge.verdicts(ana.forge.merge(number, "merge"))
    assert void in verdict.void
