apiVersion: v2
name: app
description: One Deployment
version: 1.0.0
