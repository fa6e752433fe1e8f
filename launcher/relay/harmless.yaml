# What the relay passes on. With all of it, the provider only generates with the configured model: it fetches nothing,
# runs nothing, asks no other model and opens nothing that is stored in the account.
#
# The sources are the request types of the Python packages openai 3.76 and anthropic 2.25, the sampling fields of vLLM
# and Ollama, and the requests of Pi, Codex and Claude Code.
#
# A shape describes an object, or each object of a list:
#   fields    the fields that it may have
#   types     the values that its `type` may have, each with its further fields
#   untyped   the type that the provider assumes when there is none
#   required  for a type, a field without which the provider would assume something that is not harmless
#   text      the rule for a text that stands in place of the object
#
# A field's rule is one of:
#   (none)    a text, a number or a boolean, or a list of those
#   [a, b]    one of these values
#   {a, b}    an object with these fields
#   opaque    any JSON, because the provider does not act on it
#   schema    a JSON Schema that refers only to itself
#   data_url  a `data:` URL
#   base64    base64, bare or in a `data:` URL
#   file_data a `data:` URL, or base64 that cannot be taken for a path or a file's id
#   grammar   a grammar with no JSON Schema in it
#   the name of a shape, from the same format or from `shared`

routes: # Each takes POST, with a body in the format that it names.
  openai:
    /chat/completions: chat
    /responses: responses
    /responses/compact: responses
    /responses/input_tokens: responses
    /embeddings: embeddings
  anthropic:
    /messages: messages
    /messages/count_tokens: messages

query:
  beta: ["true"]

headers: # Any other is left out. Clients send dozens that only describe themselves.
  accept:
  anthropic-version: ["2023-01-01", "2023-06-01", "2026-10-21"]
  openai-beta: [responses=experimental]
  x-openai-internal-codex-responses-lite: ["true"]
  anthropic-beta:
    - advanced-tool-use-2025-11-20
    - afk-mode-2026-01-31
    - claude-code-20250219
    - compact-2026-01-12
    - compact-2026-09-04
    - computer-use-2024-10-22
    - computer-use-2025-01-24
    - computer-use-2025-11-24
    - context-1m-2025-08-07
    - context-management-2025-06-27
    - dangerous-tool-use-2026-09-03
    - dangerous-tool-use-2026-10-15
    - dev-full-thinking-2025-05-14
    - effort-2025-11-24
    - extended-cache-ttl-2025-04-11
    - fast-mode-2026-02-01
    - fine-grained-tool-streaming-2025-05-14
    - inline-tools-2026-09-15
    - interleaved-thinking-2025-05-14
    - max-tokens-3-5-sonnet-2024-07-15
    - mid-conversation-output-config-2026-07-01
    - mid-conversation-system-2026-04-07
    - mid-conversation-system-clear-at-2026-08-21
    - mid-conversation-tool-changes-2026-07-01
    - model-context-window-exceeded-2025-08-26
    - output-128k-2025-02-19
    - output-300k-2026-03-24
    - pdfs-2024-09-25
    - per-turn-control-2026-07-01
    - prompt-caching-2024-07-31
    - prompt-caching-scope-2026-01-05
    - redact-thinking-2026-02-12
    - structured-outputs-2025-11-13
    - structured-outputs-2025-12-15
    - task-budgets-2026-03-13
    - thinking-binding-controls-2026-08-01
    - thinking-display-titles-2026-12-01
    - thinking-display-updates-2026-08-18
    - thinking-token-count-2026-05-13
    - token-counting-2024-11-01
    - token-efficient-tools-2025-02-19
    - tool-search-tool-2025-10-19

shared:
  cache_control:
    types: {ephemeral: {ttl, scope}}
  prompt_cache_breakpoint:
    fields: {mode, ttl}
  caller:
    types: {direct: {}}

chat: # OpenAI's Chat Completions, and the servers that imitate it.
  request:
    fields: {
      model, messages: message, tools: tool, tool_choice: tool_choice, parallel_tool_calls,
      functions: function, function_call: function_choice, response_format: response_format,
      audio: {format, voice}, modalities: [text, audio], prediction: prediction,
      frequency_penalty, logit_bias: opaque, logprobs, max_completion_tokens, max_tokens, n, presence_penalty,
      reasoning_effort, seed, stop, temperature, top_logprobs, top_p, verbosity,
      stream, stream_options: {include_obfuscation, include_usage, continuous_usage_stats},
      metadata: opaque, prompt_cache_key, prompt_cache_options: {mode, ttl}, prompt_cache_retention,
      safety_identifier, service_tier, store, user,

      # vLLM. Its `chat_template` is a program, and `kv_transfer_params` names other hosts.
      add_generation_prompt, add_special_tokens, allowed_token_ids, bad_words, cache_salt, continue_final_message, echo,
      ignore_eos, include_reasoning, include_stop_str_in_output, length_penalty, logprob_token_ids, min_p, min_tokens,
      prompt_logprobs, repetition_penalty, return_token_ids, return_tokens_as_token_ids, skip_special_tokens,
      spaces_between_special_tokens, stop_token_ids, thinking_token_budget, top_k, truncate_prompt_tokens,
      truncation_side, use_beam_search, watermarking,
      chat_template_kwargs: {enable_thinking, preserve_thinking, reasoning_effort, thinking},
      structured_outputs: {json: schema, json_object, choice, regex, grammar: grammar, whitespace_pattern},

      # Ollama.
      keep_alive, think, reasoning: {effort, enabled, exclude, max_tokens},
      options: {
        frequency_penalty, min_p, mirostat, mirostat_eta, mirostat_tau, num_ctx, num_keep, num_predict,
        penalize_newline, presence_penalty, repeat_last_n, repeat_penalty, seed, stop, temperature, tfs_z, top_k, top_p,
        typical_p,
      },

      # Pi sends these to some other servers.
      enable_thinking, thinking: {type, clear_thinking}, tool_stream,
    }
  message:
    fields: {
      role, name, content: part, refusal, tool_calls: tool_call, tool_call_id, function_call: {name, arguments},
      reasoning, reasoning_content, reasoning_details: opaque, reasoning_opaque, reasoning_text,
      annotations: opaque, parsed: opaque, cache_control: cache_control,
    }
  part:
    text:
    fields: {cache_control: cache_control, prompt_cache_breakpoint: prompt_cache_breakpoint}
    types:
      text: {text}
      refusal: {refusal}
      image_url: {image_url: image_url}
      input_audio: {input_audio: {data: file_data, format}}
      file: {file: {file_data: file_data, filename}}
  image_url:
    text: data_url
    fields: {url: data_url, detail}
  tool_call:
    untyped: function
    fields: {id, index, extra_content: {google: {thought_signature}}}
    types:
      function: {function: {name, arguments: opaque, parsed_arguments: opaque}}
      custom: {custom: {name, input}}
  tool:
    untyped: function
    fields: {cache_control: cache_control, defer_loading}
    types:
      function: {function: function}
      custom: {custom: {name, description, format: {type: [text, grammar], grammar: {definition: grammar, syntax}}}}
  function:
    fields: {name, description, parameters: schema, strict, defer_loading}
  function_choice:
    text: [none, auto]
    fields: {name}
  tool_choice:
    text: [none, auto, required, any]
    types:
      function: {function: {name}}
      custom: {custom: {name}}
      allowed_tools: {allowed_tools: {mode, tools: tool}}
  response_format:
    types:
      text: {}
      json_object: {}
      json_schema: {json_schema: {name, description, schema: schema, strict}}
  prediction:
    types: {content: {content: part}}

responses: # OpenAI's Responses.
  request:
    fields: {
      model, instructions, input: item, tools: tool, tool_choice: tool_choice, parallel_tool_calls, max_tool_calls,
      max_output_tokens, reasoning: reasoning, temperature, text: text, top_logprobs, top_p, truncation,
      context_management: {type: [compaction], compact_threshold}, image: {context_compression},
      include: [reasoning.encrypted_content, message.output_text.logprobs],
      background: [false], stream, stream_options: {include_obfuscation},
      metadata: opaque, client_metadata: opaque, prompt_cache_key, prompt_cache_options: {mode, prewarm, ttl},
      prompt_cache_retention, safety_identifier, service_tier, store, user,

      # vLLM.
      cache_salt, frequency_penalty, ignore_eos, logit_bias: opaque, presence_penalty, repetition_penalty, seed,
      skip_special_tokens, stop, top_k,
    }
  reasoning:
    fields: {context, effort, generate_summary, mode, summary}
  text:
    fields: {verbosity, format: format}
  format:
    types:
      text: {}
      json_object: {}
      json_schema: {name, description, schema: schema, strict}
      grammar: {definition: grammar, syntax}
  item:
    text:
    untyped: message
    # An `id` with neither a type nor a role refers to a stored item.
    required: {message: role, tool_search_call: execution, tool_search_output: execution}
    fields: {id, status, call_id, caller: caller}
    types:
      message: {role, content: part, phase}
      agent_message: {author, recipient, content: part}
      reasoning: {summary: part, content: part, encrypted_content}
      compaction: {encrypted_content}
      compaction_trigger: {}
      current_time_reminder: {current_time}
      function_call: {name, namespace, arguments, parsed_arguments: opaque, async}
      function_call_output: {name, namespace, output: part}
      custom_tool_call: {name, namespace, input, async}
      custom_tool_call_output: {name, output: part}
      apply_patch_call: {operation: {type, path, diff}}
      apply_patch_call_output: {output}
      local_shell_call: {action: opaque}
      local_shell_call_output: {output}
      shell_call: {action: {commands, max_output_length, timeout_ms}, environment: environment}
      shell_call_output: {output: {outcome: {type, exit_code}, stdout, stderr}, max_output_length}
      computer_call: {action: opaque, actions: opaque, pending_safety_checks: {id, code, message}}
      computer_call_output: {output: part, acknowledged_safety_checks: {id, code, message}}
      tool_search_call: {execution: [client], arguments: opaque}
      tool_search_output: {execution: [client], tools: tool}
      additional_tools: {role, tools: tool}
      configuration_update: {reasoning: reasoning, text: text, tools: {add: tool_entry, replace: tool_entry, remove: tool}}
  part:
    text:
    fields: {prompt_cache_breakpoint: prompt_cache_breakpoint}
    types:
      input_text: {text}
      input_image: {image_url: data_url, detail}
      input_file: {file_data: file_data, filename, detail}
      input_audio: {audio_url: data_url, format: {type, sample_rate}}
      output_text: {text, annotations: annotation, logprobs: opaque, parsed: opaque}
      refusal: {refusal}
      summary_text: {text}
      reasoning_text: {text}
      encrypted_content: {encrypted_content}
      computer_screenshot: {image_url: data_url, detail}
  annotation:
    types: {url_citation: {start_index, end_index, title, url}}
  tool: # Only those that the client runs.
    required: {shell: environment, tool_search: execution}
    fields: {allowed_callers: [direct], defer_loading}
    types:
      function: {name, namespace, description, parameters: schema, output_schema: schema, strict, async}
      custom: {name, namespace, description, format: format, async}
      namespace: {name, description, tools: tool}
      apply_patch: {}
      local_shell: {}
      shell: {environment: environment}
      computer: {}
      computer_use_preview: {display_height, display_width, environment}
      tool_search: {execution: [client], description, parameters: schema}
  tool_entry:
    fields: {definition: tool, reference: tool}
  environment:
    types: {local: {skills: {name, description, path}}}
  tool_choice:
    text: [none, auto, required]
    types:
      function: {name}
      custom: {name}
      allowed_tools: {mode, tools: tool_choice}
      apply_patch: {}
      shell: {}
      computer: {}
      computer_use: {}
      computer_use_preview: {}

embeddings:
  request:
    fields: {model, input, dimensions, encoding_format, user, truncate_prompt_tokens}

messages: # Anthropic's Messages.
  request:
    fields: {
      model, system: block, messages: message, tools: tool, tool_choice: tool_choice,
      max_tokens, stop_sequences, temperature, top_k, top_p, thinking: thinking,
      output_config: output_config, output_format: format,
      cache_control: cache_control, compaction: {type: [summarize], instructions}, context_management: {edits: edit},
      inference_geo, metadata: {user_id}, server_timeout_minutes, service_tier, speed, stream,

      # Claude Code's default mode has the provider rate each tool call that the model makes. Only a verdict comes back.
      safeguards: {type: [dangerous_tool_use], classifier_context: opaque},
    }
  message:
    fields: {role, content: block, clear_at, output_config: output_config}
  block:
    text:
    fields: {cache_control: cache_control}
    types:
      text: {text, citations: citation, parsed_output: opaque}
      image: {source: source, transformations: {oversized_image}}
      document: {source: source, title, context, citations: {enabled}}
      search_result: {source, title, content: block, citations: {enabled}}
      thinking: {thinking, signature}
      redacted_thinking: {data}
      tool_use: {id, name, input: opaque, caller: caller, toolset_name}
      tool_result: {tool_use_id, content: block, is_error, status, toolset_name}
      tool_reference: {tool_name}
      tool_addition: {tool: tool_change}
      tool_removal: {tool: tool_change}
      compaction: {content, encrypted_content, signature, tool_changes: block}
      browser_state:
        tabs: {tab_id, title, url, active}
        state_changes: {type, tab_id, download_id, url, path, size_bytes, error}
  source:
    types:
      base64: {media_type, data: base64}
      text: {media_type, data}
      content: {content: block}
  citation:
    fields: {cited_text, document_index, document_title}
    types:
      char_location: {start_char_index, end_char_index}
      page_location: {start_page_number, end_page_number}
      content_block_location: {start_block_index, end_block_index}
      search_result_location: {start_block_index, end_block_index, search_result_index, source, title}
  tool: # Only those that the client runs.
    untyped: custom
    fields: {name, allowed_callers: [direct], cache_control: cache_control, defer_loading, input_examples: opaque, strict}
    types:
      custom: {description, input_schema: schema, eager_input_streaming}
      bash_20241022: {}
      bash_20250124: {}
      text_editor_20241022: {}
      text_editor_20250124: {}
      text_editor_20250429: {}
      text_editor_20250728: {max_characters}
      computer_20241022: {display_height_px, display_width_px, display_number}
      computer_20250124: {display_height_px, display_width_px, display_number}
      computer_20251124: {display_height_px, display_width_px, display_number, enable_zoom}
      computer_toolset_20260801: {configs: opaque}
      browser_toolset_20260801: {configs: opaque}
      memory_20250818: {}
      wait_20261101: {max_wait_seconds}
  tool_change:
    types:
      tool_reference: {name}
      tool_definition: {definition: tool}
  tool_choice:
    fields: {disable_parallel_tool_use}
    types: {auto: {}, any: {}, none: {}, tool: {name}}
  thinking:
    fields: {display, block_binding: {prefix_mismatch_behavior}}
    types: {enabled: {budget_tokens}, adaptive: {}, between_tools: {}, disabled: {}}
  output_config:
    fields: {effort, format: format, task_budget: {type, total, remaining}}
  format:
    types: {json_schema: {schema: schema}}
  edit:
    fields: {trigger: amount, keep: amount}
    types:
      clear_thinking_20251015: {}
      clear_tool_uses_20250919: {clear_at_least: amount, clear_tool_inputs, exclude_tools}
      compact_20260112: {instructions, pause_after_compaction}
  amount:
    text: [all]
    fields: {type, value}
