apiVersion: v2
name: service
description: A stateless program, with an Ingress if it has a host
version: 1.0.0
