project: shop
policies:
  # A new volume size recreates the StatefulSet. Its pods and claims stay.
  - selector: tier=data
    allow: [recreate]
