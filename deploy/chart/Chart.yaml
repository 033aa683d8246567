apiVersion: v2
name: shardmap
description: The controller that migrates ShardMaps, with its CRDs and roles
type: application
version: 0.1.0
appVersion: 0.1.0
# The CRDs' validation rules use CEL functions that older API servers lack.
kubeVersion: ">=1.33.0-0"
