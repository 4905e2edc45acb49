global:
  scrape_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: conceptserve
    # By DNS, so that only the services which are running become targets.
    dns_sd_configs:
      - names: [server, server-gpu, server-cases]
        type: A
        port: 9464
