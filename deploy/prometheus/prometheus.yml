# Scrapes two boards. Each has its own token, so each is a job of its own.
# To fetch a token: ssh -t nano1 fruitjet address, and save what follows "token=" in tokens/nano1.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: fruitjet-nano1
    authorization:
      credentials_file: tokens/nano1
    static_configs:
      - targets: ["nano1:8000"]

  - job_name: fruitjet-nano2
    authorization:
      credentials_file: tokens/nano2
    static_configs:
      - targets: ["nano2:8000"]
