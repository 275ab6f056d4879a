"""Approval policies. A policy is an index, linear in a few columns, with signs, and a cut-off.

``solve`` reads the question (``terms``) and the rows (``applicants``). A hypothesis class supplies
the columns (``index``), within the clear ``directions``. ``selection`` states the problem as
arrays, ``search`` finds the weights, and ``fitting`` runs the stages. ``result``, ``figures`` and
``summary`` present the answer. ``rule`` decides one person, and ``batch`` many together.
"""
