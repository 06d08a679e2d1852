//! The attributes that each operator understands. Any other could change the answer, so its model is refused.

use once_cell::sync::Lazy;
use rustc_hash::FxHashSet;

use crate::graph::Node;

/// Operators of one domain, and attributes of them all, each separated by spaces.
type Row = (&'static str, &'static str, &'static str);

const ONNX: &str = "";
const ML: &str = "ai.onnx.ml";
const PREVIEW: &str = "ai.onnx.preview";
const TRAINING: &str = "ai.onnx.preview.training";
const MICROSOFT: &str = "com.microsoft";
const OWN: &str = "vulkonnx";

const WINDOW: &str = "auto_pad dilations kernel_shape pads strides";

/// Those that the operator's function reads wherever they bear on the result.
#[rustfmt::skip]
const READ: &[Row] = &[
    (ONNX, "Add And Div Equal Greater Less Mul Or Pow Sub Xor", "axis broadcast"),
    (ONNX, "Affine HammingWindow ParametricSoftplus ScaledTanh", "alpha beta"),
    (ONNX, "AffineGrid GridSample", "align_corners"),
    (ONNX, "ArgMax ArgMin", "axis keepdims select_last_index"),
    (ONNX, "Attention", "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"),
    (ONNX, "Attention", "left_window_size right_window_size"),
    (ONNX, "AveragePool", "ceil_mode count_include_pad"),
    (ONNX, "AveragePool Conv ConvInteger ConvTranspose DeformConv LpPool MaxPool QLinearConv", WINDOW),
    (ONNX, "BatchNormalization", "epsilon momentum spatial training_mode"),
    (ONNX, "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike", "dtype seed"),
    (ONNX, "BitCast Cast", "to"),
    (ONNX, "BitShift", "direction"),
    (ONNX, "BlackmanWindow HammingWindow HannWindow", "output_datatype periodic"),
    (ONNX, "Cast CastLike", "round_mode saturate"),
    (ONNX, "CausalConvWithState", "activation dilation"),
    (ONNX, "Celu Elu LeakyRelu SwiGLU Swish ThresholdedRelu", "alpha"),
    (ONNX, "CenterCropPad Squeeze Unsqueeze", "axes"),
    (ONNX, "Clip", "max min"),
    (ONNX, "Col2Im", "dilations pads strides"),
    (ONNX, "Compress Concat Flatten Gather GatherElements Hardmax LogSoftmax OneHot Softmax", "axis"),
    (ONNX, "ConcatFromSequence", "axis new_axis"),
    (ONNX, "Constant", "sparse_value value value_float value_floats value_int value_ints value_string value_strings"),
    (ONNX, "ConstantOfShape", "value"),
    (ONNX, "Conv ConvInteger ConvTranspose DeformConv QLinearConv", "group"),
    (ONNX, "ConvTranspose", "output_padding output_shape"),
    (ONNX, "Crop", "border scale"),
    (ONNX, "CumProd CumSum", "exclusive reverse"),
    (ONNX, "DFT", "axis inverse onesided"),
    (ONNX, "DeformConv", "offset_group"),
    (ONNX, "DepthToSpace", "blocksize mode"),
    (ONNX, "DequantizeLinear QuantizeLinear", "axis block_size output_dtype"),
    (ONNX, "DequantizePacked", "format output_dtype shape"),
    (ONNX, "Dropout", "is_test ratio"),
    (ONNX, "Einsum", "equation"),
    (ONNX, "EyeLike", "dtype k"),
    (ONNX, "GRU", "linear_before_reset"),
    (ONNX, "GRU LSTM RNN", "activation_alpha activation_beta activations clip direction hidden_size layout"),
    (ONNX, "GatherND", "batch_dims"),
    (ONNX, "GeGLU Gelu", "approximate"),
    (ONNX, "Gemm", "alpha beta transA transB"),
    (ONNX, "GlobalLpPool", "p"),
    (ONNX, "GridSample", "mode padding_mode"),
    (ONNX, "GroupNormalization", "epsilon num_groups"),
    (ONNX, "GroupedMatMul", "transB"),
    (ONNX, "HardSigmoid", "alpha beta"),
    (ONNX, "If", "else_branch then_branch"),
    (ONNX, "ImageDecoder", "pixel_format"),
    (ONNX, "ImageScaler", "bias scale"),
    (ONNX, "InstanceNormalization", "epsilon"),
    (ONNX, "IsInf", "detect_negative detect_positive"),
    (ONNX, "LRN", "alpha beta bias size"),
    (ONNX, "LSTM", "input_forget"),
    (ONNX, "LayerNormalization SimplifiedLayerNormalization", "axis epsilon stash_type"),
    (ONNX, "LinearAttention", "kv_num_heads q_num_heads scale update_rule v_num_heads"),
    (ONNX, "LogCumSumExp", "axis"),
    (ONNX, "Loop Scan SequenceMap", "body"),
    (ONNX, "LpNormalization", "axis p"),
    (ONNX, "LpPool", "ceil_mode p"),
    (ONNX, "MaxPool", "ceil_mode storage_order"),
    (ONNX, "MaxRoiPool", "pooled_shape spatial_scale"),
    (ONNX, "MaxUnpool", "kernel_shape pads strides"),
    (ONNX, "MeanVarianceNormalization", "across_channels axes epsilon normalize_variance"),
    (ONNX, "MelWeightMatrix", "output_datatype"),
    (ONNX, "Mod", "fmod"),
    (ONNX, "Multinomial", "sample_size"),
    (ONNX, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", "ignore_index reduction"),
    (ONNX, "NonMaxSuppression", "center_point_box"),
    (ONNX, "Pack", "output_type"),
    (ONNX, "Pack Unpack", "axis bits group_size radix"),
    (ONNX, "Pad", "mode paddings pads value"),
    (ONNX, "QuantizeLinear", "precision saturate"),
    (ONNX, "RMSNormalization", "axis epsilon"),
    (ONNX, "RandomNormal RandomNormalLike", "mean scale"),
    (ONNX, "RandomNormal RandomUniform", "shape"),
    (ONNX, "RandomUniform RandomUniformLike", "high low"),
    (ONNX, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", "axes keepdims noop_with_empty_axes"),
    (ONNX, "ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum", "axes keepdims noop_with_empty_axes"),
    (ONNX, "RegexFullMatch", "pattern"),
    (ONNX, "Reshape", "allowzero shape"),
    (ONNX, "Resize", "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside"),
    (ONNX, "Resize", "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"),
    (ONNX, "ReverseSequence", "batch_axis time_axis"),
    (ONNX, "RoiAlign", "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale"),
    (ONNX, "RotaryEmbedding", "interleaved num_heads rotary_embedding_dim"),
    (ONNX, "STFT", "onesided"),
    (ONNX, "Scale", "scale"),
    (ONNX, "Scan", "directions num_scan_inputs"),
    (ONNX, "Scan", "scan_input_axes scan_input_directions scan_output_axes scan_output_directions"),
    (ONNX, "Scatter ScatterElements", "axis reduction"),
    (ONNX, "ScatterND", "reduction"),
    (ONNX, "Selu", "alpha gamma"),
    (ONNX, "Shape", "end start"),
    (ONNX, "Shrink", "bias lambd"),
    (ONNX, "Slice", "axes ends starts"),
    (ONNX, "SpaceToDepth", "blocksize mode"),
    (ONNX, "Split", "axis num_outputs split"),
    (ONNX, "SplitToSequence", "axis keepdims"),
    (ONNX, "StringNormalizer", "case_change_action is_case_sensitive locale stopwords"),
    (ONNX, "StringSplit", "delimiter maxsplit"),
    (ONNX, "TensorScatter", "axis mode"),
    (ONNX, "TfIdfVectorizer", "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes"),
    (ONNX, "TfIdfVectorizer", "pool_int64s pool_strings weights"),
    (ONNX, "TopK", "axis k largest"),
    (ONNX, "Transpose", "perm"),
    (ONNX, "Trilu", "upper"),
    (ONNX, "Unique", "axis sorted"),
    (ONNX, "Upsample", "height_scale mode scales width_scale"),

    (ML, "Binarizer", "threshold"),
    (ML, "CastMap", "cast_to map_form max_map"),
    (ML, "CategoryMapper", "cats_int64s cats_strings default_int64 default_string"),
    (ML, "DictVectorizer", "int64_vocabulary string_vocabulary"),
    (ML, "FeatureVectorizer", "inputdimensions"),
    (ML, "Imputer", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64"),
    (ML, "LabelEncoder", "classes_strings default_float default_int64 default_string default_tensor"),
    (ML, "LabelEncoder", "keys_floats keys_int64s keys_strings keys_tensor"),
    (ML, "LabelEncoder", "values_floats values_int64s values_strings values_tensor"),
    (ML, "LinearClassifier SVMClassifier", "classlabels_ints classlabels_strings"),
    (ML, "LinearClassifier LinearRegressor", "coefficients intercepts post_transform"),
    (ML, "LinearRegressor", "targets"),
    (ML, "Normalizer", "norm"),
    (ML, "OneHotEncoder", "cats_int64s cats_strings zeros"),
    (ML, "SVMClassifier", "prob_a prob_b vectors_per_class"),
    (ML, "SVMClassifier SVMRegressor", "coefficients kernel_params kernel_type post_transform rho support_vectors"),
    (ML, "SVMRegressor", "n_supports one_class"),
    (ML, "Scaler", "offset scale"),
    (ML, "TreeEnsemble", "leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_splits"),
    (ML, "TreeEnsemble", "nodes_trueleafs tree_roots"),
    (ML, TREES, "aggregate_function nodes_falsenodeids nodes_featureids nodes_missing_value_tracks_true"),
    (ML, TREES, "nodes_modes nodes_truenodeids post_transform"),
    (ML, OLDER_TREES, "base_values base_values_as_tensor nodes_nodeids nodes_treeids"),
    (ML, OLDER_TREES, "nodes_values nodes_values_as_tensor"),
    (ML, "TreeEnsembleClassifier", "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor"),
    (ML, "TreeEnsembleClassifier ZipMap", "classlabels_int64s classlabels_strings"),
    (ML, "TreeEnsembleRegressor", "n_targets target_ids target_nodeids target_treeids"),
    (ML, "TreeEnsembleRegressor", "target_weights target_weights_as_tensor"),

    (PREVIEW, "FlexAttention", "prob_mod scale score_mod softmax_precision"),

    (TRAINING, "Adagrad", "decay_factor epsilon norm_coefficient"),
    (TRAINING, "Adam", "alpha beta epsilon norm_coefficient norm_coefficient_post"),
    (TRAINING, "Momentum", "alpha beta mode norm_coefficient"),

    (MICROSOFT, "Attention", "qkv_hidden_sizes"),
    (MICROSOFT, "Attention MultiHeadAttention QAttention", "mask_filter_value num_heads scale unidirectional"),
    (MICROSOFT, "Attention QAttention", "do_rotary past_present_share_buffer"),
    (MICROSOFT, "BranchwiseRMSNorm EngramGate", "epsilon"),
    (MICROSOFT, "BranchwiseRMSNorm HyperConnectionPostMix HyperConnectionPreMix", "num_branches"),
    (MICROSOFT, "CDist", "metric"),
    (MICROSOFT, "CausalConvWithState", "activation channels_last dilation ndim state_window"),
    (MICROSOFT, "ConvTransposeWithDynamicPads", "auto_pad dilations group kernel_shape output_padding strides"),
    (MICROSOFT, "CropAndResize", "extrapolation_value mode"),
    (MICROSOFT, "DequantizeLinear QLinearConcat QuantizeLinear", "axis"),
    (MICROSOFT, "DynamicQuantizeLSTM", "activation_alpha activation_beta activations clip direction"),
    (MICROSOFT, "DynamicQuantizeLSTM", "hidden_size input_forget"),
    (MICROSOFT, "EmbedLayerNormalization QEmbedLayerNormalization", "epsilon"),
    (MICROSOFT, "FusedConv", "activation activation_params group"),
    (MICROSOFT, "FusedConv QLinearAveragePool", WINDOW),
    (MICROSOFT, "FusedGemm", "activation activation_alpha activation_beta activation_gamma beta"),
    (MICROSOFT, "FusedGemm FusedMatMul QGemm", "alpha transA transB"),
    (MICROSOFT, "FusedMatMul", "transBatchA transBatchB"),
    (MICROSOFT, "GatedDeltaNet", "beta_activation gate_activation gate_lower_bound qk_l2_norm scale"),
    (MICROSOFT, "GatedDeltaNet", "state_update_capacity update_rule"),
    (MICROSOFT, "GatedRMSNorm", "activation epsilon"),
    (MICROSOFT, "GatherPacked", "K output_dtype packed_type"),
    (MICROSOFT, "GridSample", "align_corners mode padding_mode"),
    (MICROSOFT, "GroupNorm SkipGroupNorm", "activation channels_last epsilon groups"),
    (MICROSOFT, "GroupQueryAttention", "causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size"),
    (MICROSOFT, "GroupQueryAttention", "num_heads q_norm_epsilon qk_norm_epsilon rotary_interleaved scale"),
    (MICROSOFT, "GroupQueryAttention", "sliding_window_cache smooth_softmax softcap v_quant_type"),
    (MICROSOFT, "GatherBlockQuantized", "bits block_size gather_axis quantize_axis"),
    (MICROSOFT, "HyperConnectionPreMix", "reduction_scale"),
    (MICROSOFT, "LinearAttention", "kv_num_heads q_num_heads scale state_window update_rule"),
    (MICROSOFT, "MRotaryEmbedding", "interleaved is_packed_batching mrope_layout mrope_section num_heads"),
    (MICROSOFT, "MRotaryEmbedding", "rotary_embedding_dim scale"),
    (MICROSOFT, "MatMulBnb4", "K N block_size quant_type transB"),
    (MICROSOFT, "MatMulNBits", "K N accuracy_level bits block_size weight_prepacked"),
    (MICROSOFT, "MoE QMoE", "activation_alpha activation_beta activation_type k normalize_routing_weights"),
    (MICROSOFT, "MoE QMoE", "swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer"),
    (MICROSOFT, "MoEGroupRouter", "group_topk n_group router_sentinel top_k topk_group"),
    (MICROSOFT, "MurmurHash3", "positive seed"),
    (MICROSOFT, "NGramRepeatBlock", "ngram_size"),
    (MICROSOFT, "NhwcConv", "group"),
    (MICROSOFT, "NhwcConv NhwcMaxPool QLinearConv", WINDOW),
    (MICROSOFT, "NhwcMaxPool", "ceil_mode"),
    (MICROSOFT, "Pad", "mode"),
    (MICROSOFT, "QLinearAveragePool", "ceil_mode channels_last count_include_pad"),
    (MICROSOFT, "QLinearConv", "channels_last group"),
    (MICROSOFT, "QLinearGlobalAveragePool", "channels_last"),
    (MICROSOFT, "QLinearLeakyRelu QuickGelu", "alpha"),
    (MICROSOFT, "QLinearSoftmax", "axis opset"),
    (MICROSOFT, "QMoE", "block_size expert_weight_bits quant_type weights_prepacked"),
    (MICROSOFT, "QMoE", "fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits"),
    (MICROSOFT, "RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale"),
    (MICROSOFT, "ScaledSiLU", "alpha"),
    (MICROSOFT, "SimplifiedLayerNormalization", "axis epsilon stash_type"),
    (MICROSOFT, "SkipLayerNormalization SkipSimplifiedLayerNormalization", "epsilon"),
    (MICROSOFT, "Tokenizer", "mark mincharnum pad_value separators tokenexp"),
    (MICROSOFT, "TransposeMatMul", "alpha transA transB"),
    (MICROSOFT, "Trilu", "upper"),
    (MICROSOFT, "UnfoldTensor", "dim size step"),
    (MICROSOFT, "WordConvEmbedding", "char_embedding_size conv_window_size embedding_size"),

    (OWN, "RegionConv RegionConvGradFilter RegionConvGradInput", WINDOW),
    (OWN, "RegionConv RegionConvGradFilter RegionConvGradInput", "group"),
];

const TREES: &str = "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor";
const OLDER_TREES: &str = "TreeEnsembleClassifier TreeEnsembleRegressor";

/// Those that nothing reads, and that cannot make an answer wrong.
const HARMLESS: &[Row] = &[
    // The node's inputs and outputs say the same.
    (ONNX, "BatchNormalization", "is_test"),
    (ONNX, "GRU LSTM RNN", "output_sequence"),
    (ONNX, "Gemm", "broadcast"),
    (ONNX, "Optional", "type"),
    (ONNX, "SequenceEmpty", "dtype"),
    (MICROSOFT, "EmbedLayerNormalization", "mask_index_type"),
    // They allow less precision, or less order, than the result has.
    (ONNX, "GroupNormalization RMSNormalization Range", "stash_type"),
    (ONNX, "TopK", "sorted"),
    (MICROSOFT, "QMoE", "accuracy_level"),
    // They tune the work, and leave its result alone.
    (ONNX, "LinearAttention", "chunk_size"),
    (MICROSOFT, "GatedDeltaNet LinearAttention", "chunk_size"),
    (MICROSOFT, "MatMulBnb4", "training_mode"),
    // They bear only on a form that is refused.
    (ONNX, "Dropout", "seed"),
    (MICROSOFT, "Attention", "rotary_embedding_dim"),
    (MICROSOFT, "GroupQueryAttention", "kv_cache_bit_width qk_output"),
    // They tell how the model was fitted.
    (ML, "LinearClassifier", "multi_class"),
    (ML, TREES, "nodes_hitrates nodes_hitrates_as_tensor"),
];

/// Each domain, operator and attribute of the tables.
fn known() -> impl Iterator<Item = [&'static str; 3]> {
    READ.iter().chain(HARMLESS).flat_map(|&(domain, operators, attributes)| {
        let of_one = move |operator| attributes.split(' ').map(move |name| [domain, operator, name]);
        operators.split(' ').flat_map(of_one)
    })
}

/// Opset 1's hint for reusing memory, and the names that ONNX leaves to a tool's own notes.
fn is_note(name: &str) -> bool {
    name == "consumed_inputs" || name.starts_with("__")
}

/// The names of the node's attributes that its operator would ignore.
pub(super) fn unknown(node: &Node) -> impl Iterator<Item = &str> {
    static KNOWN: Lazy<FxHashSet<[&str; 3]>> = Lazy::new(|| known().collect());
    let known: &FxHashSet<[&str; 3]> = &KNOWN;
    let names = node.attributes.iter().map(|entry| entry.0.as_str());
    names
        .filter(move |name| !is_note(name) && !known.contains(&[node.domain.as_str(), &node.origin.op, name]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_row_names_operators_that_exist() {
        for [domain, name, _] in super::known() {
            assert!(crate::ops::operators().any(|row| row.domain == domain && row.name == name), "{name}");
        }
    }
}
