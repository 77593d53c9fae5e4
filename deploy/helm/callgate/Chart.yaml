apiVersion: v2
name: callgate
description: Replicas of Callgate, which holds an LLM's tool calls until a policy allows them, behind one Service.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0" # for the preStop sleep
