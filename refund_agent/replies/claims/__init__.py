"""The claim checker: does the record back what a draft says?"""

from refund_agent.replies.claims.check import check_draft, check_text

__all__ = ["check_draft", "check_text"]
