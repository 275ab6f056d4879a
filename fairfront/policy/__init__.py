"""Approval policies: their terms, their rules, the search for one, and the result.

``solve`` reads the question, and ``fitting`` runs the stages. A hypothesis class offers a family of
rules (``families``). ``path`` traces it from the most valuable rule to the fairest, with help from
a linear program (``program``), and ``cutoffs`` holds each rule to the approval rate and the budget.
``choice`` picks one. ``result``, ``figures`` and ``summary`` present it, and ``rule`` deploys it.
"""
