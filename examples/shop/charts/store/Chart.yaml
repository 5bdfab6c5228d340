apiVersion: v2
name: store
description: One server with a volume
version: 1.0.0
