# Questions about a manual: the answer comes with the passages that it was drawn from.
#     slmctl index -o manual.db pump-manual.md
#     slmd -c manual.yaml
#     slmctl ask --task manual 'What does E-042 mean?'
#     slmctl score -c manual.yaml --task manual manual.jsonl

model:
  path: /var/lib/slmd/model.gguf

# To search by meaning too, pull minilm and minilm-reranker, and give both to `slmctl index` as well.
# search:
#   encoder: /var/lib/slmd/minilm-q4_k_m.gguf
#   reranker: /var/lib/slmd/minilm-reranker-q4_k_m.gguf

tasks:
  manual:
    documents: manual.db
    max_passages: 2
    system: You answer questions about a pump from its manual, in one short sentence.
    temperature: 0
    max_tokens: 48
    # clients: [hmi1, hmi2]   # who may ask; the default is everyone
