"""Advice for a reviewer: what to ask next, explanations and counterfactuals."""

from ._adviser import Advice, AdviceRequest, Adviser, FoundCounterfactual
from ._explanations import ClassExplanation, Explanation
from ._policies import Policy, Ranker, Strategy
from ._what_if import WhatIf
