apiVersion: v2
name: conceptserve
description: Serves concept models that an expert can correct.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
